#include "reports/render/html_page.h"

#include <math.h>

#include "reports/store/checksum.h"
#include "reports/store/staging.h"
#include "reports/store/text.h"

static const char STYLE[] =
    "body{font:15px/1.45 system-ui,sans-serif;color:#1f2328;background:#fff;max-width:1140px;"
    "margin:0 auto;padding:20px 20px 60px;overflow-wrap:anywhere}\n"
    "h1{font-size:24px;margin:0 0 4px}h2{font-size:18px;margin:28px 0 8px}h3{font-size:15px;margin:0}\n"
    "p{margin:4px 0}a{color:#0969da}.quiet,figcaption{color:#57606a}figcaption{font-size:13px}\n"
    "code,.name{font:13px ui-monospace,monospace}\n"
    ".pass,.expected{--tone:#1a7f37;--tint:#eefbf1}.fail,.error,.broken{--tone:#cf222e;--tint:#fff3f2}\n"
    ".inconclusive,.warning{--tone:#9a6700;--tint:#fff9e5}.note{--tone:#0969da;--tint:#f0f7ff}\n"
    "header,article{border-left:5px solid var(--tone);background:var(--tint);padding:10px 16px;"
    "margin:10px 0;border-radius:4px}\n"
    ".tone{color:var(--tone);font-weight:700}article ul{margin:4px 0;padding-left:20px}\n"
    "summary{cursor:pointer;color:#57606a}\n"
    ".scroll{max-height:min(75vh,640px);overflow:auto;border:1px solid #d8dee4;border-radius:4px}\n"
    "table{border-collapse:collapse;width:100%;font-size:13px;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:4px 8px;text-align:left;vertical-align:top;white-space:nowrap}\n"
    "td.name,td.prose{white-space:normal;min-width:14em}td{border-top:1px solid #eaeef2}\n"
    "th{position:sticky;top:0;background:#f6f8fa;white-space:normal;overflow-wrap:normal;vertical-align:"
    "bottom}\n"
    "th.figure,td.figure{text-align:right}\n"
    "th button{all:unset;cursor:pointer}th button:focus-visible{outline:2px solid #0969da}\n"
    "th[aria-sort=ascending]:after{content:' \\25b4'}th[aria-sort=descending]:after{content:' \\25be'}\n"
    "tr[class]{background:var(--tint)}tr{scroll-margin:60px}tr:target{outline:2px solid #0969da}\n"
    "input{font:inherit;padding:3px 8px;margin-bottom:6px;width:20em;max-width:90%}\n"
    "figure{margin:8px 0}figure img{width:100%;display:block}.along img{cursor:crosshair}\n"
    ".along figcaption{white-space:nowrap;overflow:hidden;text-overflow:ellipsis}\n"
    ".worst{margin:16px 0}.pair{display:grid;grid-template-columns:1fr 1fr;gap:16px}\n"
    "img.picture{width:224px;image-rendering:pixelated;border:1px solid #d8dee4}\n"
    "dl{display:grid;grid-template-columns:max-content 1fr;gap:2px 16px;font-size:13px}dd{margin:0}\n";

/* Names reach the script only as the text of cells, and leave it only as text. */
static const char SCRIPT[] =
    "for (const title of document.querySelectorAll('th')) title.onclick = () => {\n"
    "  const body = title.closest('table').tBodies[0];\n"
    "  const sign = title.getAttribute('aria-sort') === 'ascending' ? -1 : 1;\n"
    "  for (const other of title.parentNode.cells) other.removeAttribute('aria-sort');\n"
    "  title.setAttribute('aria-sort', sign > 0 ? 'ascending' : 'descending');\n"
    "  const figures = title.classList.contains('figure');\n"
    "  const words = new Intl.Collator('en', {numeric: true});\n"
    "  const keyed = [...body.rows].map(row => {\n"
    "    const cell = row.cells[title.cellIndex];\n"
    "    return {row, key: figures ? cell.dataset.value : cell.textContent};\n"
    "  });\n"
    "  keyed.sort((a, b) => !a.key || !b.key ? !a.key - !b.key\n"
    "    : sign * (figures ? a.key - b.key : words.compare(a.key, b.key)));\n"
    "  body.replaceChildren(...keyed.map(entry => entry.row));\n"
    "};\n"
    "const filter = document.getElementById('filter');\n"
    "const showNodes = () => {\n"
    "  const words = filter.value.toLowerCase(), layered = document.getElementById('layers');\n"
    "  const chosen = location.hash || document.querySelector('.worst a')?.hash || '';\n"
    "  const open = document.getElementById(chosen.slice(1))?.dataset.layer ?? '0';\n"
    "  for (const row of document.querySelectorAll('#nodes tbody tr'))\n"
    "    row.hidden = layered && !words ? row.dataset.layer !== open\n"
    "      : !row.textContent.toLowerCase().includes(words);\n"
    "};\n"
    "if (filter) {\n"
    "  filter.oninput = showNodes;\n"
    "  onhashchange = () => {\n"
    "    filter.value = '';\n"
    "    showNodes();\n"
    "    document.getElementById(location.hash.slice(1))?.scrollIntoView();\n"
    "  };\n"
    "  onhashchange();\n"
    "}\n"
    "for (const figure of document.querySelectorAll('.along')) {\n"
    "  const [image, caption] = figure.children, hint = caption.textContent;\n"
    "  const {left, right, rows} = figure.dataset;\n"
    "  const rowAt = event => document.getElementById(\n"
    "    'row-' + Math.floor((event.offsetX / image.clientWidth - left) / (right - left) * rows));\n"
    "  image.onmousemove = event => {\n"
    "    const cells = [...rowAt(event)?.cells ?? []].map(cell => cell.textContent);\n"
    "    caption.textContent = !cells.length ? hint\n"
    "      : `#${cells[0]} ${cells[2]}, cumulative ${cells[4]} dB, shadow ${cells[5]} dB: ${cells[1]}`;\n"
    "  };\n"
    "  image.onmouseleave = () => caption.textContent = hint;\n"
    "  image.onclick = event => { if (rowAt(event)) location.hash = rowAt(event).id; };\n"
    "}\n";

static char *script_digest(void) {
    uint64_t digest[QC_DIGEST_WORDS];
    qc_digest(SCRIPT, sizeof SCRIPT - 1, digest);
    return g_base64_encode((const guchar *)digest, sizeof digest);
}

GString *qc_html_begin(const char *title) {
    g_autofree char *digest = script_digest();
    GString *page = g_string_new("<!DOCTYPE html>\n<!-- " QC_SIGNATURE " -->\n<html lang=\"en\">\n<head>\n");
    qc_markup_append(
        page,
        "<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width\">\n"
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:; "
        "style-src 'unsafe-inline'; script-src 'sha256-%s'\">\n"
        "<link rel=\"icon\" href=\"data:,\">\n<title>%s</title>\n",
        digest, title);
    g_string_append_printf(page, "<style>\n%s</style>\n</head>\n<body>\n", STYLE);
    return page;
}

char *qc_html_end(GString *page) {
    g_string_append_printf(page, "<script>%s</script>\n</body>\n</html>\n", SCRIPT);
    return g_string_free(page, FALSE);
}

void qc_html_begin_table(GString *page, const char *id, const char *titles) {
    qc_markup_append(page, "<div class=\"scroll\"><table id=\"%s\">\n<thead><tr>", id);
    g_auto(GStrv) split = g_strsplit(titles, "|", -1);
    for (GStrv title = split; *title; title++) {
        bool figure = **title == '>';
        qc_markup_append(page, "<th class=\"%s\"><button>%s</button></th>", figure ? "figure" : "words",
                         *title + figure);
    }
    g_string_append(page, "</tr></thead>\n<tbody>\n");
}

void qc_html_end_table(GString *page) {
    g_string_append(page, "</tbody>\n</table></div>\n");
}

void qc_html_figure_cell(GString *page, double value, const char *shown) {
    char key[G_ASCII_DTOSTR_BUF_SIZE] = "";
    if (isfinite(value))
        g_ascii_formatd(key, sizeof key, "%.7g", value);
    qc_markup_append(page, "<td class=\"figure\" data-value=\"%s\">%s</td>", key, shown);
}
