/* Help in the words of the tool that made the file. */
#include "harness/verdict.h"

typedef struct {
    const char *producer; /* as the file names it */
    bool quantizes;       /* whenever it writes a file */
    const char *where, *exclude, *per_channel, *calibrate, *reduce_range;
    const char *takes_list; /* how it is told a list of nodes to leave alone */
} Tool;

static const char IN_BLOCKS[] = "a quantizer of weights in blocks";

/* NNCF and AIMET keep the producer of the float model, so an exporter's name only hints at the quantizer. */
static const Tool TOOLS[] = {
    {"onnx.quantize", true, "in ONNX Runtime's quantizer", "nodes_to_exclude", "per_channel=True",
     "calibrate_method=CalibrationMethod.Percentile", "reduce_range=True",
     "in ONNX Runtime, pass the list to quantize_static or quantize_dynamic as nodes_to_exclude"},
    {"quark.onnx", true, "in Quark", "nodes_to_exclude", "per_channel=True",
     "calibrate_method=CalibrationMethod.Percentile", "reduce_range=True",
     "in Quark, pass the list as the configuration's nodes_to_exclude, which QConfig calls exclude"},
    {"pytorch", false, "if PyTorch quantized it", "a qconfig of None", "PerChannelMinMaxObserver",
     "HistogramObserver", "reduce_range=True",
     "in NNCF, pass ignored_scope=nncf.IgnoredScope(names=the list); in PyTorch, give the modules that these "
     "nodes came from a qconfig of None"},
    {IN_BLOCKS, false, "if ONNX Runtime's MatMulNBitsQuantizer made it", "nodes_to_exclude",
     "a smaller block_size", "a percentile or histogram method", "7-bit weights",
     "in ONNX Runtime, pass the list to MatMulNBitsQuantizer as nodes_to_exclude"},
    {NULL, false, "in the tool that made the file", "its list of excluded nodes", "scales per channel",
     "a percentile or histogram method", "7-bit weights",
     "pass the list as nodes_to_exclude in ONNX Runtime, or as ignored_scope=nncf.IgnoredScope(names=the "
     "list) in NNCF"},
};

static const Tool *tool_of(const char *producer) {
    const Tool *tool = TOOLS;
    while (tool->producer && g_strcmp0(tool->producer, producer) != 0)
        tool++;
    return tool;
}

static const Tool *maker_of(const QcGraph *candidate) {
    for (int n = 0; n < candidate->n_nodes; n++)
        if (qc_node_has(candidate->nodes[n], QC_OP_DEQUANTIZE) &&
            qc_node_int(candidate->nodes[n], "block_size", 0) > 0)
            return tool_of(IN_BLOCKS);
    return tool_of(candidate->producer);
}

bool qc_producer_quantizes(const char *producer) {
    return tool_of(producer)->quantizes;
}

const char *qc_exclusion_advice(const QcGraph *candidate, bool of_casts) {
    return of_casts ? "pass the list to convert_float_to_float16 as node_block_list"
                    : maker_of(candidate)->takes_list;
}

void qc_advise(const QcGraph *candidate, QcFinding *finding) {
    const Tool *tool = maker_of(candidate);
    const QcCause *cause = qc_cause_find(finding->cause);
    if (!g_str_equal(finding->help, cause->help))
        return;
    if (cause == &QC_OUTPUT_RUINED || cause == &QC_OUTPUT_DEGRADED)
        qc_finding_help(
            finding,
            "%s, leave these float with %s; `qcheck tune` finds the fewest, and writes the repaired file",
            tool->where, tool->exclude);
    else if (cause == &QC_RANGE_WASTED)
        qc_finding_help(finding, "%s, calibrate with %s, or leave the node float with %s", tool->where,
                        tool->calibrate, tool->exclude);
    else if (cause == &QC_WEIGHT_COLLAPSE)
        qc_finding_help(finding, "%s, quantize this weight with %s", tool->where, tool->per_channel);
    else if (cause == &QC_ACCUMULATOR_SATURATION)
        qc_finding_help(finding, "for x86 without VNNI: %s, use %s", tool->where, tool->reduce_range);
}
