/* Every threshold that is a matter of policy. `qcheck explain policy` prints this table. */
#include "harness/verdict.h"

const QcThreshold QC_POLICY[QC_POLICY_COUNT] = {
    [QC_RUINED_DB] =
        {"ruined-db", 10,
         "An output, or a part of one, that keeps less is ruined: a third of what is left is noise."},
    [QC_DEGRADED_DB] =
        {"degraded-db", 20,
         "An output that keeps less is degraded. Trained classifiers start to change their answers here."},
    [QC_FLAT_SHARE] = {"flat-share", 0.01,
                       "An output is flattened if it keeps less of its variance, whatever its SQNR: a "
                       "constant can score 29 dB."},
    [QC_TOKEN_AGREEMENT] = {"token-agreement", 50,
                            "Scores over tokens are ruined if they agree less often on the next token. Their "
                            "SQNR says nothing."},
    [QC_TOKEN_DIVERGENCE] = {"token-divergence", 0.1,
                             "Scores over tokens are degraded above this mean KL divergence, which raises "
                             "perplexity by about a tenth."},
    [QC_LITTLE_RISE] = {"little-rise", 1,
                        "Moved parameters may add this much of the node's own noise. Rounding at random adds "
                        "as much again, and no sane method does worse."},
    [QC_LITTLE_CHANNEL_RISE] = {"little-channel-rise", 16,
                                "The same for one channel, whose error on a few samples scatters tenfold."},
    [QC_CORRECTED_RISE] =
        {"corrected-rise", 15,
         "Where other layers show that biases were corrected, one that adds up to this much is a warning. A "
         "correction from mean inputs misjudges padded borders; a lost term adds hundreds."},
    [QC_STRAY_BIAS] =
        {"stray-bias", 25,
         "A bias is wrong, however little it costs, if one channel lies this many times as far as the others "
         "from what a correction needs. On other samples than the tool's, right ones reach ten."},
    [QC_MOST_LAYERS] = {"most-layers", 0.5,
                        "If a larger share of the layers have moved weights, the file was trained further or "
                        "is another checkpoint."},
    [QC_TUNED_SHARE] = {"tuned-share", 0.8,
                        "Moved weights that leave less of the error of plain rounding were fitted to the "
                        "data, as by GPTQ. They do not count towards most-layers."},
    [QC_REROUNDING_NOISE] =
        {"rerounding-noise", 1.05,
         "Weights within a step were rounded by another rule if they have this much of the error of nearest "
         "rounding. With less, they are the nearest steps of other weights."},
    [QC_PATTERN_GAIN] = {"pattern-gain", 16,
                         "A fitted pattern must explain this many times what its free numbers would by "
                         "chance: four standard deviations."},
    [QC_POOR_DB] = {"poor-db", 25,
                    "A quantizer that leaves its tensor less is a poor choice. A healthy 8-bit tensor keeps "
                    "30 to 40 dB."},
    [QC_FLATTENED_DB] =
        {"flattened-db", 6,
         "A weight channel or a constant that keeps less is flattened: it has a level or two."},
    [QC_FELT_SHARE] = {"felt-share", 0.5,
                       "The outputs feel a poor choice that alone makes this share of their noise. Otherwise "
                       "it is a note."},
    [QC_COLLAPSE_DB] =
        {"collapse-db", 15,
         "A weight with a quarter of its channels flattened is an error if it does most of the harm, and "
         "alone leaves the outputs less. Scales per channel cure it at no cost."},
    [QC_LOST_SIGN_DB] = {"lost-sign-db", 25,
                         "A range that cuts off every negative value is an error if it alone leaves the "
                         "outputs less. No observer chooses that."},
    [QC_ABSORBED_RISE] = {"absorbed-rise", 4,
                          "An overflow is only a warning if the node at which it vanishes has at most "
                          "this many times the noise that its inputs and its own rounding give it."},
    [QC_ARITHMETIC_STEPS] =
        {"arithmetic-steps", 0.5,
         "A device may add this to sums, products, averages and Concat, which it computes in fixed point."},
    [QC_TABLE_STEPS] =
        {"table-steps", 1.5,
         "A device may add this where it uses a table or a polynomial, as for Sigmoid and the norms."},
    [QC_STRETCH_NOISE] = {"stretch-noise", 1.5,
                          "Across several nodes, a recording may have this much of the noise of exact "
                          "arithmetic, since its ties fall differently."},
    [QC_STRETCH_CHANNEL_NOISE] = {"stretch-channel-noise", 8, "The same for one channel."},
    [QC_RUNTIME_SCATTER] =
        {"runtime-scatter", 2.5,
         "Beyond stretch-noise, a runtime's error may be larger by this many times the scatter of right "
         "runs. For an output of one number, that is nearly five standard deviations."},
    [QC_RUNTIME_REACH] =
        {"runtime-reach", 4,
         "One element of a runtime's output may lie this many times as far out as it did in any right run. "
         "After a quantizer, that is two steps or more."},
    [QC_LEFT_SHARE] = {"left-share", 0.25,
                       "A mistake is named in a recording if its replay leaves less of the difference, and "
                       "no more than rounding would."},
    [QC_EMULATION_FIT] =
        {"emulation-fit", 0.33,
         "A float format is named if the errors of its emulation correlate this well with the "
         "recording's. Only the weights are sure to round as they did in the runtime."},
    [QC_PRECISION_NOISE] = {"precision-noise", 8,
                            "A runtime may have this much of the noise of its format's emulation, since it "
                            "may round in more places, such as partial sums."},
    [QC_EXPORT_DB] = {"export-db", 60,
                      "An exported float model must keep this much of its framework's outputs. Rounding "
                      "leaves over 90 dB."},
    [QC_EXPORT_GAP_DB] = {"export-gap-db", 3,
                          "An exported candidate may keep this much less than the candidate itself, and more "
                          "on few outputs, since its ties fall differently."},
};
