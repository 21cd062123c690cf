"""The style sheets. Text inherits its colour and tints are translucent, for any theme."""

from html import escape

_COMMON = """
.batchtree{font:12px/22px ui-monospace,SFMono-Regular,Menlo,Consolas,"DejaVu Sans Mono",monospace;
overflow-x:auto;white-space:pre;text-align:left}
.batchtree .bt-dim{opacity:.68}
.batchtree .bt-bad{background:#f0443844;border-radius:3px;padding:1px 4px;font-weight:600}
.batchtree .bt-foot{opacity:.68;padding:2px 8px;white-space:normal}
"""

# A style sheet applies to the whole page. `style~` keeps it from outputs that have lost their own.
TREE = """
.batchtree>style~pre.bt-plain{display:none}
.batchtree>style~.bt-tree{display:block!important}
.batchtree .bt-tree{min-width:min-content;max-width:max-content}
.batchtree details{all:unset;display:block}
.batchtree summary{all:unset;display:block;cursor:pointer}
.batchtree summary:focus-visible{outline:1px solid;outline-offset:-1px}
.batchtree .bt-row{display:grid;grid-template-columns:var(--bt-columns);column-gap:2ch;
padding:1px 8px;border-top:1px solid #8882}
.batchtree .bt-row:hover{background:#8882}
.batchtree .bt-row>span{overflow:hidden;text-overflow:ellipsis}
.batchtree .bt-head{display:block;padding:3px 8px;background:#8882;border-radius:5px 5px 0 0}
.batchtree .bt-row.bt-labels{opacity:.68;border:0;background:none;padding:0 8px}
.batchtree .bt-row.bt-labels span{font-weight:400;opacity:1}
.batchtree .bt-name{font-weight:600}
.batchtree .bt-name::before{content:"";display:inline-block;box-sizing:border-box;width:8px;
height:8px;margin-right:calc(2ch - 8px);border:4px solid transparent;opacity:.6}
.batchtree summary .bt-name::before{border-left:7px solid;border-right:0}
.batchtree [open]>summary .bt-name::before{transform:rotate(90deg)}
.batchtree .bt-right{text-align:right}
.batchtree .bt-chart{display:grid;grid-template-columns:var(--bt-chart);column-gap:1ch;
align-items:center}
.batchtree svg{fill:#3f8fdd}
.batchtree .bt-Ragged svg{fill:#d98a1f}
.batchtree .bt-Packed svg{fill:#2aa889}
.batchtree :is(.bt-Masked,.bt-Windows) svg{fill:#9d72e0}
.batchtree .bt-tag{border-radius:3px;padding:1px 4px}
.batchtree .bt-Ragged .bt-tag{background:#d98a1f44}
.batchtree .bt-Packed .bt-tag{background:#2aa88944}
.batchtree :is(.bt-Masked,.bt-Windows) .bt-tag{background:#9d72e044}
.batchtree .bt-strings svg{fill:#d1608f}
.batchtree .bt-common{contain:inline-size;overflow:hidden;text-overflow:ellipsis;padding:0 8px 3px}
.batchtree .bt-common .bt-tag{background:#d1608f2e}
.batchtree .bt-images{display:flex;align-items:end;gap:12px;padding:2px 8px 0;text-align:center;
font-size:10px}
.batchtree .bt-images img{display:block;max-width:none;margin:0 auto;
border-radius:3px;outline:1px solid #8884;image-rendering:pixelated}
"""

TABLE = """
.batchtree table.bt-table{border-collapse:collapse;border:0;margin:0;width:auto;font:inherit;
color:inherit;table-layout:auto}
.batchtree table.bt-table tbody tr{background:none}
.batchtree table.bt-table tbody tr:hover{background:#8882}
.batchtree table.bt-table :is(th,td){padding:1px 10px;border:0;border-top:1px solid #8882;
text-align:left;white-space:pre;line-height:20px}
.batchtree table.bt-table th{background:#8882;border:0;padding:3px 10px;font-weight:600}
.batchtree>table.bt-table td:first-child{font-weight:600}
.batchtree>table.bt-table+table{margin-top:10px}
.batchtree table.bt-table .bt-right{text-align:right}
.batchtree table.bt-table .bt-bad{margin:0 -4px}
"""

ROWS = """
.batchtree .bt-rows{margin-top:8px;width:fit-content}
.batchtree details>table.bt-table{min-width:100%}
.batchtree .bt-tree table.bt-table th{background:none;font-weight:400;opacity:.68}
.batchtree .bt-rows table.bt-table tbody tr:hover{background:none}
.batchtree .bt-rows table.bt-table :is(th,td){vertical-align:top;line-height:18px;
padding:3px 8px;max-width:none;background:none}
.batchtree .bt-rows table.bt-table td{border-top-color:#8885}
.batchtree .bt-rows td table.bt-table{width:100%;margin:-2px 0 0}
.batchtree .bt-rows td table.bt-table :is(th,td){padding:2px 2ch 2px 0;border-top-color:#8882}
.batchtree .bt-rows td table.bt-table :is(th,td):not(:last-child):not(:has(div)){width:0}
.batchtree .bt-rows td table.bt-table th{font-weight:400;opacity:.68}
.batchtree .bt-item+.bt-item{border-top:1px solid #8882;margin-top:2px;padding-top:2px}
.batchtree :is(.bt-text,.bt-list){white-space:pre-wrap;overflow-wrap:anywhere;tab-size:4}
.batchtree .bt-text{max-width:88ch}
.batchtree .bt-list{min-width:24ch;max-width:44ch}
.batchtree .bt-text :is(details,summary){display:inline}
.batchtree .bt-text details[open]::details-content{display:inline}
.batchtree .bt-text details[open]>summary{display:none}
.batchtree .bt-more{background:#8883;border-radius:3px;padding:0 4px;opacity:.8;white-space:pre;
font-size:11px;font-weight:400}
.batchtree summary>.bt-more{background:#3f8fdd38}
.batchtree .bt-text .bt-more{margin-left:4px}
"""


def framed(rules: str, body: str) -> str:
    """The HTML `body` in the outermost element, with a style sheet of these CSS rules."""
    sheet = (_COMMON + rules).replace("\n", "")
    # MathJax, from version 2 on, would typeset what stands between dollar signs.
    classes = "batchtree tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{sheet}</style>{body}</div>'


def span(css_class: str, text: str) -> str:
    return f'<span class="{css_class}">{escape(text)}</span>'


def footnote(text: str) -> str:
    return f'<div class="bt-foot">{escape(text)}</div>'
