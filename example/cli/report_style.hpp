// A report's style sheet. The runs' colours are Okabe and Ito's, which colour-blind readers can tell apart.
#pragma once

#include <string_view>

namespace cli::reporting {

inline constexpr std::string_view style = R"css(
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --panel: #fff; --ink: #1b1f24; --muted: #5d6672; --rule: #e1e4e9;
  --blue: #0072b2; --spare: #56b4e9;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #111418; --panel: #1a1e24; --ink: #e6e9ed; --muted: #9aa4b1; --rule: #2e343d;
    --blue: #56b4e9; --spare: #f0e442;
  }
}
.colour0 { --run: var(--blue); }
.colour1 { --run: #d55e00; }
.colour2 { --run: #009e73; }
.colour3 { --run: #cc79a7; }
.colour4 { --run: #e69f00; }
.colour5 { --run: var(--spare); }
.colour6 { --run: var(--ink); }
.dash0 { --border: solid; --dash: none; }
.dash1 { --border: dashed; --dash: 7 4; }
.dash2 { --border: dotted; --dash: 2 3; }

* { box-sizing: border-box; }
[hidden] { display: none !important; }
body {
  margin: 0; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
}
main { max-width: 1320px; margin: auto; padding: 24px 20px 48px; }
header { margin-bottom: 16px; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 26px; line-height: 1.3; }
h2 { margin: 32px 0 10px; font-size: 18px; }
h3, h4 { margin: 0; font-size: 14px; }
h1, h2, h3, h4, b, th { font-weight: 600; }
small { display: block; color: var(--muted); font-size: 12px; font-weight: 400; }
bdi { overflow-wrap: anywhere; }
.panel { background: var(--panel); border: 1px solid var(--rule); border-radius: 8px; }
.text { white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext; }
.text:empty::after { content: "(empty)"; }
.unset, .text:empty::after { color: var(--muted); font-style: italic; }
.key {
  display: inline-block; flex: none; width: 18px; margin-right: 7px; vertical-align: middle;
  border-top: 3px var(--border) var(--run);
}

.summary, .differences { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: 8px 12px; text-align: left; vertical-align: top; }
tbody tr { border-top: 1px solid var(--rule); }
tr > :first-child { position: sticky; left: 0; background: var(--panel); }
.summary thead th { color: var(--muted); font-size: 12px; font-weight: 400; vertical-align: bottom; }
.summary tbody th { min-width: 12em; overflow-wrap: anywhere; }
.summary tr > :not(:first-child) { padding-left: 2px; text-align: right; }
.summary td { white-space: nowrap; }
.differences td { min-width: 7em; }
.differences thead { white-space: nowrap; }
.differences tbody th, dt { color: var(--muted); font-weight: 400; }
dl { margin: 0; padding: 8px 16px; columns: 340px; column-gap: 40px; column-rule: 1px solid var(--rule); }
dl div { display: flex; flex-wrap: wrap; gap: 0 16px; padding: 3px 0; break-inside: avoid; }
dt { overflow-wrap: anywhere; }
dd { margin: 0 0 0 auto; }

article { margin-bottom: 12px; }
article h3 { padding: 10px 16px; border-bottom: 1px solid var(--rule); }
article p { margin: 0 0 8px; }
.replies {
  display: grid; grid-template-columns: repeat(auto-fit, minmax(min(280px, 100%), 1fr));
  gap: 16px 28px; padding: 12px 16px;
}
summary { margin-bottom: 4px; color: var(--muted); font-size: 12px; cursor: pointer; }

.controls {
  position: sticky; top: 0; z-index: 2; display: flex; flex-wrap: wrap; align-items: center; gap: 6px 8px;
  margin-top: 12px; padding: 10px 0; background: var(--page);
}
label { display: inline-flex; align-items: center; gap: 6px; cursor: pointer; }
input { margin: 0; accent-color: var(--muted); }
.legend, button {
  padding: 3px 10px; border: 1px solid var(--rule); border-radius: 6px; background: var(--panel);
  color: inherit; font: inherit;
}
.legend .key { margin: 0; }
button:disabled { color: var(--muted); opacity: .6; }
.smoothing { margin-left: auto; }
.smoothing input { width: 110px; }
.smoothing small { width: 7em; }
.charts { display: grid; grid-template-columns: repeat(2, minmax(0, 1fr)); gap: 12px; margin-bottom: 8px; }
figure { position: relative; margin: 0; padding: 10px 12px 4px; break-inside: avoid; }
figure:first-child:nth-last-child(odd) { grid-column: 1 / -1; }
figcaption { display: flex; align-items: baseline; gap: 8px; }
figcaption b, figcaption label { flex: none; }
figcaption label { align-self: start; margin-left: auto; color: var(--muted); font-size: 12px; }
figure > svg { display: block; width: 100%; cursor: crosshair; touch-action: pan-y; user-select: none; }
svg:focus:not(:focus-visible) { outline: none; }
svg text { fill: var(--muted); font-size: 11px; }
.grid { stroke: var(--rule); shape-rendering: crispEdges; }
.raw, .line, .nulls { fill: none; stroke: var(--run); stroke-linejoin: round; }
.raw { opacity: .28; stroke-width: 1.1; }  /* a hairline would darken where it crosses itself */
.line { stroke-width: 1.8; stroke-dasharray: var(--dash); }
.nulls { stroke-width: 1.5; }
.dot { fill: var(--run); stroke: var(--panel); }
.ring { fill: var(--panel); stroke: var(--run); stroke-width: 1.8; }
.dimmed { opacity: .12; }
.cursor { fill: var(--muted); opacity: .6; }
.selection { fill: var(--muted); opacity: .2; }
.tip {
  position: absolute; top: 40px; z-index: 1; width: max-content; max-width: calc(100% - 8px);
  padding: 6px 10px; font-size: 12px; box-shadow: 0 4px 14px #0003; pointer-events: none;
}
.tip div { display: flex; align-items: center; }
.tip div b { min-width: 5.5em; text-align: right; white-space: nowrap; }
.tip > small { margin-left: 25px; font-size: 11px; }
.tip div small { white-space: nowrap; }
.tip div span { flex: 1; padding-right: 14px; }

@media (max-width: 760px) {
  main { padding: 16px 10px 32px; }
  .controls { position: static; }
  .smoothing { margin-left: 0; }
  button:disabled { display: none; }
  .charts { grid-template-columns: minmax(0, 1fr); }
  .summary thead { display: none; }
  .summary tbody tr { display: grid; grid-template-columns: repeat(auto-fill, minmax(108px, 1fr)); }
  .summary tbody tr:first-child { border: 0; }
  .summary tbody th { grid-column: 1 / -1; }
  .summary tbody tr > td:not(:first-child) { padding: 2px 0 6px 12px; text-align: left; }
  .summary td::before { content: attr(data-title); display: block; color: var(--muted); font-size: 11px; }
  .differences tr > :first-child { position: static; }
}
@media print {
  .controls { position: static; }
  .smoothing, button, figcaption label { display: none; }
}
)css";

}  // namespace cli::reporting
