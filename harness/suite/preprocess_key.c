/* The `preprocess` key. */
#include "harness/data/preprocess.h"
#include "harness/suite/keys.h"

static const char *const FILTERS[] = {"bilinear", "bicubic", "nearest", "lanczos", "box", NULL};
static const char *const CHANNELS[] = {"rgb", "bgr", "grey", "gray", NULL};

static bool read_size(const QcSetting *setting, QcImageSize *size, GError **error) {
    bool is_pair = setting && setting->kind == QC_SETTING_LIST;
    if (is_pair && qc_setting_count(setting) != 2)
        return qc_setting_fail(setting, error, "expected one size, or [height, width]");
    if (!qc_setting_int(is_pair ? qc_setting_at(setting, 0) : setting, 1, QC_MAX_IMAGE_SIDE, &size->height,
                        error) ||
        !qc_setting_int(is_pair ? qc_setting_at(setting, 1) : setting, 1, QC_MAX_IMAGE_SIDE, &size->width,
                        error))
        return false;
    return size->height * size->width <= QC_MAX_IMAGE_PIXELS ||
           qc_setting_fail(setting, error, "this size is past the limit of %d pixels", QC_MAX_IMAGE_PIXELS);
}

/* `letterbox` holds the size itself, or is true beside a `resize` that does. */
static bool read_resize(const QcSetting *setting, QcPreprocess *preprocess, GError **error) {
    const QcSetting *resize = qc_setting_get(setting, "resize");
    const QcSetting *letterbox = qc_setting_get(setting, "letterbox"), *size = resize;
    if (!qc_setting_bool(letterbox, &preprocess->letterbox, NULL)) {
        if (resize)
            return qc_setting_fail(letterbox, error, "beside `resize`, this is true or false");
        preprocess->letterbox = true;
        size = letterbox;
    }
    if (preprocess->letterbox && !size)
        return qc_setting_fail(letterbox, error, "give the size to fit, as in letterbox: [640, 640]");
    if (qc_setting_get(setting, "fill") && !preprocess->letterbox)
        return qc_setting_fail(qc_setting_get(setting, "fill"), error,
                               "this has no effect without `letterbox`");
    if (size && size->kind != QC_SETTING_LIST && !preprocess->letterbox)
        return qc_setting_int(size, 1, QC_MAX_IMAGE_SIDE, &preprocess->short_side, error);
    return read_size(size, &preprocess->resize, error);
}

static bool read_arithmetic(const QcSetting *setting, QcPreprocess *preprocess, GError **error) {
    const QcSetting *divide = qc_setting_get(setting, "divide"), *std = qc_setting_get(setting, "std");
    if (!qc_setting_number(divide, &preprocess->divide, error) ||
        !qc_setting_numbers(qc_setting_get(setting, "mean"), preprocess->mean, error) ||
        !qc_setting_numbers(std, preprocess->std, error))
        return false;
    if ((float)preprocess->divide <= 0)
        return qc_setting_fail(divide, error, "expected a number above 0");
    for (guint i = 0; i < preprocess->std->len; i++)
        if ((float)g_array_index(preprocess->std, double, i) <= 0)
            return qc_setting_fail(std, error, "expected numbers above 0, written with a decimal point");
    return true;
}

bool qc_read_preprocess(const QcSetting *setting, QcPreprocess *preprocess, GError **error) {
    int filter = QC_FILTER_BILINEAR, channels = QC_CHANNELS_RGB;
    if (!qc_setting_map(
            setting,
            QC_NAMES("resize", "crop", "letterbox", "fill", "filter", "channels", "divide", "mean", "std"),
            error) ||
        !read_resize(setting, preprocess, error) ||
        !read_size(qc_setting_get(setting, "crop"), &preprocess->crop, error) ||
        !qc_setting_int(qc_setting_get(setting, "fill"), 0, 255, &preprocess->fill, error) ||
        !qc_setting_choice(qc_setting_get(setting, "filter"), FILTERS, &filter, error) ||
        !qc_setting_choice(qc_setting_get(setting, "channels"), CHANNELS, &channels, error))
        return false;
    preprocess->filter = (QcFilter)filter;
    preprocess->channels = (QcChannels)MIN(channels, QC_CHANNELS_GREY);
    return read_arithmetic(setting, preprocess, error);
}

static json_t *size_json(QcImageSize size) {
    return size.height ? json_pack("[II]", (json_int_t)size.height, (json_int_t)size.width) : NULL;
}

static json_t *numbers_json(const GArray *numbers) {
    json_t *json = numbers->len ? json_array() : NULL;
    for (guint i = 0; i < numbers->len; i++)
        json_array_append_new(json, json_real(g_array_index(numbers, double, i)));
    return json;
}

json_t *qc_preprocess_json(const QcPreprocess *preprocess) {
    return json_pack(
        "{so* so* so* ss ss sf so* so*}", preprocess->letterbox ? "letterbox" : "resize",
        preprocess->short_side ? json_integer(preprocess->short_side) : size_json(preprocess->resize), "fill",
        preprocess->letterbox ? json_integer(preprocess->fill) : NULL, "crop", size_json(preprocess->crop),
        "filter", FILTERS[preprocess->filter], "channels", CHANNELS[preprocess->channels], "divide",
        preprocess->divide, "mean", numbers_json(preprocess->mean), "std", numbers_json(preprocess->std));
}
