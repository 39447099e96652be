// A report's script, which draws the curves. Users' text enters the page only as text nodes.
#pragma once

#include <string_view>

namespace cli::reporting {

inline constexpr std::string_view script = R"js(
"use strict";

// Elements

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const keyOf = run => html("i", {class: `key ${run.style}`});

// Numbers

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const least = values => values.reduce((a, b) => Math.min(a, b), Infinity);
const greatest = values => values.reduce((a, b) => Math.max(a, b), -Infinity);
const grouped = new Intl.NumberFormat("en-US", {maximumFractionDigits: 12}).format;
const compact = new Intl.NumberFormat("en-US", {notation: "compact", maximumSignificantDigits: 7}).format;

function number(value, digits, withExponent) {
  const rounded = Number(value.toPrecision(digits)), size = Math.abs(rounded);
  if (size === 0) return "0";
  return withExponent || size < 1e-3 || size >= 1e9 ? rounded.toExponential() : grouped(rounded);
}

// The least of 1, 2, 5, 10, 20... that is `size` or more.
function roundStride(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * ([1, 2, 5].find(factor => factor * power >= size) ?? 10);
}

function multiples(stride, low, high) {
  const first = Math.ceil(low / stride - 1e-9), length = Math.floor(high / stride + 1e-9) - first + 1;
  return Array.from({length}, (_, i) => (first + i) * stride);
}

// An axis has ticks, and gives each value its share of the height.
function linearAxis(low, high) {
  if (low === 0 && high === 0) return {ticks: [0], share: () => 0};
  if (high - low <= Math.abs(high) * 1e-4) {
    const room = Math.abs(high) / 20;
    [low, high] = [low - room, high + room];
  }
  const stride = roundStride((high - low) / 7), margin = (high - low) / 25;
  [low, high] = [low < 0 ? low - margin : Math.max(0, low - margin), high + margin];
  return {ticks: multiples(stride, low, high), share: value => (value - low) / (high - low)};
}

function logAxis(low, high) {
  const margin = Math.max((Math.log10(high) - Math.log10(low)) / 25, 0.001);
  const from = Math.log10(low) - margin, to = Math.log10(high) + margin;
  const stride = Math.ceil((to - from) / 6);
  const factors = to - from > 2.7 ? [1] : to - from > 1.7 ? [1, 2, 5] : [1, 2, 3, 5];
  const ticks = to - from < 1 ? linearAxis(low, high).ticks
    : multiples(stride, from - 1, to).flatMap(power => factors.map(factor => factor * 10 ** power));
  const share = value => (Math.log10(Math.max(value, low / 1e3)) - from) / (to - from);
  return {ticks: ticks.filter(tick => share(tick) >= 0 && share(tick) <= 1), share};
}

// Curves: lists of spans, as Curve::json writes them

function toSpan(row) {
  const [from, to, count, mean, lowStep, low, highStep, high] =
    row.length === 2 ? [row[0], row[0], 1, row[1], ...row, ...row] : row;
  return {from, to, step: (from + to) / 2, count, mean, smooth: mean, lowStep, low, highStep, high};
}

const extremes = ({count, lowStep, low, highStep, high}) =>
  count === 1 ? [[lowStep, low]] : [[lowStep, low], [highStep, high]].sort((a, b) => a[0] - b[0]);

// A centred, weighted mean, so it does not lag. It narrows at the start, where a loss falls fastest.
function smooth(spans, widestRadius) {
  spans.forEach((span, i) => {
    const radius = Math.min(widestRadius, span.step - spans[0].step);
    let sum = span.mean * span.count, weights = span.count;
    for (const side of [-1, 1]) {
      for (let j = i + side; spans[j] && Math.abs(spans[j].step - span.step) < radius; j += side) {
        const weight = spans[j].count * (1 - Math.abs(spans[j].step - span.step) / radius);
        sum += weight * spans[j].mean;
        weights += weight;
      }
    }
    span.smooth = sum / weights;
  });
}

const distance = (span, step) => Math.max(span.from - step, step - span.to, 0);
const nearest = (spans, step) =>
  spans.reduce((best, span) => distance(span, step) < distance(best, step) ? span : best, spans[0]);

// State

const runs = JSON.parse(document.getElementById("runs").textContent);
for (const run of runs) {
  run.shown = true;
  for (const metric of Object.values(run.metrics)) {
    metric.values = metric.values.map(toSpan);
    metric.nulls = metric.nulls.map(toSpan);
  }
}
const shownRuns = () => runs.filter(run => run.shown);
const valuesOf = (someRuns, key) => someRuns.flatMap(run => run.metrics[key].values);
let zoom = null;
const stepRange = () => zoom ?? [0, Math.max(1, greatest(shownRuns().map(run => run.steps)))];

// With `neighbours`, also the spans that a line needs to reach the edges.
function inRange(spans, neighbours) {
  const [from, to] = stepRange();
  const beside = (i, side) => neighbours && spans[i + side] || spans[i];
  return spans.filter((_, i) => beside(i, 1).to >= from && beside(i, -1).from <= to);
}

// Charts

const LEFT = 54, RIGHT = 14, TOP = 10, BOTTOM = 36, INSET = 6;

class Chart {
  constructor(options) {
    Object.assign(this, {scale: 1, unit: "", note: "", height: 230}, options);
    this.plot = svg("svg", {height: this.height, tabindex: 0, role: "img", "aria-label": this.title});
    this.tip = html("div", {class: "tip panel", role: "status", hidden: ""});
    this.log = html("input", {type: "checkbox"});
    this.log.checked = !this.fromZero && this.hasOutliers();
    this.log.onchange = () => this.draw();
    const caption = html("figcaption", {}, html("b", {}, this.title), html("small", {}, this.note));
    if (!this.fromZero) caption.append(html("label", {}, this.log, "log scale"));
    this.figure = html("figure", {class: "panel"}, caption, this.plot, this.tip);
    this.listen();
  }

  // They would flatten the rest of a linear plot.
  hasOutliers() {
    const spans = valuesOf(runs, this.key), means = spans.map(span => span.mean).sort((a, b) => a - b);
    const median = means[means.length >> 1];
    return median > 0 && greatest(spans.map(span => span.high)) > 10 * median;
  }

  x(step) {
    const [from, to] = stepRange();
    return LEFT + INSET + (step - from) / (to - from) * (this.width - LEFT - RIGHT - 2 * INSET);
  }

  y(value) { return TOP + (1 - this.axis.share(value / this.scale)) * (this.height - TOP - BOTTOM); }

  stepAt(event) {
    const [from, to] = stepRange(), x = event.clientX - this.plot.getBoundingClientRect().left;
    return clamp(from + (x - this.x(from)) / (this.x(to) - this.x(from)) * (to - from), from, to);
  }

  text(value) { return number(value / this.scale, 5, this.withExponent) + this.unit; }

  draw() {
    this.width = this.plot.getBoundingClientRect().width;
    if (this.width < LEFT + RIGHT + 4 * INSET) return;
    this.plot.setAttribute("viewBox", `0 0 ${this.width} ${this.height}`);
    const layers = shownRuns().map(run => ({
      run,
      spans: inRange(run.metrics[this.key].values, true),
      rings: this.rings ? inRange(run.metrics[this.rings].values, false) : [],
      nulls: inRange(run.metrics[this.key].nulls, false),
    }));
    const values = layers.flatMap(layer => [...layer.spans, ...layer.rings])
      .flatMap(span => [span.low, span.high, span.smooth].map(value => value / this.scale));
    const positive = values.filter(value => value > 0);
    if (this.fromZero || !values.length) values.push(0);
    this.axis = this.log.checked && positive.length ? logAxis(least(positive), greatest(positive))
                                                    : linearAxis(least(values), greatest(values));

    const box = {x: LEFT, y: 0, width: this.width - LEFT - RIGHT, height: this.height - BOTTOM + INSET};
    const clipped = svg("svg", {...box, viewBox: Object.values(box).join(" ")},
      ...layers.map(layer => this.drawRaw(layer)), ...layers.map(layer => this.drawLine(layer)));
    this.marks = svg("g");
    this.plot.replaceChildren(...this.drawAxes(), clipped, this.marks);
    this.tip.hidden = true;
  }

  drawAxes() {
    const [from, to] = stepRange(), floor = this.height - BOTTOM, right = this.width - RIGHT;
    const line = (x1, y1, x2, y2) => svg("line", {class: "grid", x1, y1, x2, y2});
    const label = (x, y, anchor, text) => svg("text", {x, y, "text-anchor": anchor}, text);
    const {ticks} = this.axis, isCompact = ticks.at(-1) >= 1e4 && ticks.at(-1) < 1e9;
    const stride = Math.max(1, roundStride((to - from) / (right - LEFT) * 64));
    return [
      ...ticks.flatMap(tick => {
        const y = this.y(tick * this.scale);
        const text = isCompact ? compact(tick) : number(tick, 7, this.withExponent || tick >= 1e6);
        return [line(LEFT, y, right, y), label(LEFT - 6, y + 4, "end", text)];
      }),
      ...multiples(stride, from, to).flatMap(step => {
        const x = this.x(step), text = (stride >= 5e3 ? compact : grouped)(Math.abs(step));
        return [line(x, TOP, x, floor + 4), label(x, floor + 17, "middle", text)];
      }),
      label((LEFT + right) / 2, this.height - 4, "middle", "step"),
    ];
  }

  path(kind, points) {
    const places = points.map(([step, value]) => `${this.x(step).toFixed(1)},${this.y(value).toFixed(1)}`);
    return svg("path", {class: kind, d: places.length ? `M${places.join("L")}` : ""});
  }

  circle(kind, span) {
    return svg("circle", {class: kind, cx: this.x(span.step), cy: this.y(span.mean), r: 3.5});
  }

  // Those whose marks do not overlap.
  spaced(spans, gap) {
    const kept = [];
    for (const span of spans) {
      if (!kept.length || this.x(span.step) - this.x(kept.at(-1).step) >= gap) kept.push(span);
    }
    return kept;
  }

  group(run, ...children) { return svg("g", {class: run.style, "data-run": runs.indexOf(run)}, ...children); }

  drawRaw({run, spans}) { return this.group(run, this.path("raw", spans.flatMap(extremes))); }

  drawLine({run, spans, rings, nulls}) {
    const hasDots = spans.length === 1 || (this.isSparse && spans.length <= this.width / 12);
    const crosses = this.spaced(nulls, 4).map(span => `M${this.x(span.step) - 3},2l6,6m0,-6l-6,6`);
    return this.group(run,
      this.path("line", spans.map(span => [span.step, span.smooth])),
      svg("path", {class: "nulls", d: crosses.join("")}),
      ...(hasDots ? spans : []).map(span => this.circle(this.isSparse ? "ring" : "dot", span)),
      ...this.spaced(rings, 12).map(span => this.circle("ring", span)));
  }

  band(kind, from, to) {
    const x = this.x(Math.min(from, to)) - 0.5, width = Math.abs(this.x(to) - this.x(from)) + 1;
    return svg("rect", {class: kind, x, width, y: TOP, height: this.height - TOP - BOTTOM});
  }

  // The spans that the cursor can stand on, of all runs.
  stops() {
    return shownRuns().flatMap(run => {
      const {values, nulls} = run.metrics[this.key];
      return [values, nulls, run.metrics[this.rings]?.values ?? []].flatMap(spans => inRange(spans, false));
    });
  }

  describe(run, span, step, suffix) {
    const value = this.text(span.mean), smoothed = this.text(span.smooth), row = this.row(run, suffix, value);
    if (smoothed !== value) row.lastChild.before(html("small", {}, `smoothed ${smoothed}`));
    if (span.count === 1 && span.step === step) return [row];
    return [row, html("small", {}, span.count === 1 ? `at step ${grouped(span.step)}`
      : `mean of ${grouped(span.from)} to ${grouped(span.to)}; ` +
        `highest ${this.text(span.high)} at ${grouped(span.highStep)}`)];
  }

  row(run, suffix, value) {
    const name = html("span", {}, html("bdi", {}, run.name), suffix);
    return html("div", {}, keyOf(run), name, html("b", {}, value));
  }

  // Shows the values nearest to `wanted`, and a cursor in every chart.
  point(wanted) {
    const stop = nearest(this.stops(), wanted);
    if (!stop) return;
    const step = this.cursor = clamp(Math.round(wanted), stop.from, stop.to);
    const [from, to] = stepRange(), stepsPerPixel = (to - from) / this.width;
    const within = (spans, reach) => nearest(spans.filter(span => distance(span, step) <= reach), step);
    for (const chart of charts) chart.marks.replaceChildren(chart.band("cursor", step, step));
    this.tip.replaceChildren(html("b", {}, `Step ${grouped(step)}`));
    for (const run of shownRuns()) {
      const {values, nulls} = run.metrics[this.key], isNull = within(nulls, 0);
      const span = within(values, this.isSparse && step <= run.steps && !isNull ? Infinity : 0);
      const ring = this.rings && within(run.metrics[this.rings].values, 4 * stepsPerPixel);
      if (span) this.tip.append(...this.describe(run, span, step, ""));
      if (span) this.marks.append(this.group(run, this.circle("dot", span)));
      if (isNull) this.tip.append(this.row(run, span ? ", at times" : "", "not finite"));
      if (ring) this.tip.append(...this.describe(run, ring, step, ", held-out"));
    }
    this.tip.hidden = false;
    const x = this.x(step), room = this.figure.clientWidth - this.tip.offsetWidth;
    this.tip.style.left = `${clamp(x > this.width / 2 ? x - this.tip.offsetWidth : x + 24, 4, room - 4)}px`;
  }

  leave() {
    this.anchor = null;
    this.tip.hidden = true;
    for (const chart of charts) chart.marks.replaceChildren();
  }

  listen() {
    const {plot} = this;
    this.anchor = null;  // the step at which a drag began
    plot.onpointerdown = event => {
      this.point(this.stepAt(event));
      if (event.pointerType === "touch" || event.button !== 0) return;
      this.anchor = this.stepAt(event);
      plot.setPointerCapture(event.pointerId);
    };
    plot.onpointermove = event => {
      this.point(this.stepAt(event));
      if (this.anchor !== null) this.marks.append(this.band("selection", this.anchor, this.stepAt(event)));
    };
    plot.onpointerup = event => {
      if (this.anchor === null) return;
      const [from, to] = [this.anchor, this.stepAt(event)].sort((a, b) => a - b);
      this.anchor = null;
      if (this.x(to) - this.x(from) > 8) setZoom([Math.floor(from), Math.ceil(to)]);
    };
    plot.onpointerleave = event => { if (event.pointerType !== "touch") this.leave(); };
    plot.onpointercancel = plot.onblur = () => this.leave();
    plot.ondblclick = () => setZoom(null);
    plot.onkeydown = event => {
      const side = {ArrowLeft: -1, ArrowRight: 1}[event.key];
      if (!side) return;
      event.preventDefault();
      const here = this.tip.hidden ? -side * Infinity : this.cursor;
      const ahead = this.stops().map(span => side * (side > 0 ? span.from : span.to));
      const next = least(ahead.filter(step => step > side * here));
      if (next < Infinity) this.point(side * next);
    };
  }
}

const hasData = key => runs.some(run => run.metrics[key].values.length + run.metrics[key].nulls.length > 0);
const inGiB = valuesOf(runs, "peak_memory_bytes").some(span => span.high >= 2 ** 30);
const charts = [
  {key: "loss", title: "Loss", rings: "eval_loss", isNoisy: true, height: 310,
   note: hasData("eval_loss") ? "lines: training, rings: held-out" : "training"},
  {key: "eval_loss", title: "Held-out loss", isSparse: true, height: 310},
  {key: "learning_rate", title: "Learning rate", fromZero: true, withExponent: true},
  {key: "grad_norm", title: "Gradient norm", note: "before clipping", isNoisy: true},
  {key: "tokens_per_second", title: "Speed", note: "tokens/s", fromZero: true, isNoisy: true},
  {key: "peak_memory_bytes", title: "Peak memory", note: inGiB ? "GiB" : "MiB", fromZero: true,
   unit: inGiB ? " GiB" : " MiB", scale: inGiB ? 2 ** 30 : 2 ** 20},
].filter(options => hasData(options.key)).map(options => new Chart(options));

// Controls

const WINDOWS = [0, 0.2, 0.5, 1, 2, 3, 5, 8, 12, 20];  // per cent of a run, or of a zoom
const slider = html("input", {type: "range", min: 0, max: WINDOWS.length - 1, value: 5});
const sliderText = html("small");
const resetButton = html("button", {disabled: ""}, "Reset zoom");
const drawAll = () => charts.forEach(chart => chart.draw());

function setZoom(range) {
  zoom = range;
  resetButton.disabled = !range;
  applySmoothing();
}

function applySmoothing() {
  const percent = WINDOWS[slider.value], inView = zoom ? zoom[1] - zoom[0] : Infinity;
  sliderText.textContent = percent > 0 ? `${percent}% window` : "off";
  for (const {key} of charts.filter(chart => chart.isNoisy)) {
    for (const run of runs) smooth(run.metrics[key].values, Math.min(run.steps, inView) * percent / 200);
  }
  drawAll();
}

function legendEntry(run, index) {
  const box = html("input", {type: "checkbox", checked: "", autocomplete: "off"});
  const entry = html("label", {class: "legend"}, box, keyOf(run), html("bdi", {}, run.name));
  const dimOthers = isOn => document.querySelectorAll("[data-run]")
    .forEach(group => group.classList.toggle("dimmed", isOn && Number(group.dataset.run) !== index));
  box.onchange = () => {
    run.shown = box.checked;
    drawAll();
  };
  entry.onpointerenter = () => dimOthers(run.shown);
  entry.onpointerleave = () => dimOthers(false);
  return entry;
}

const section = document.getElementById("curves");
if (charts.length > 0) {
  const hasNulls = runs.some(run => Object.values(run.metrics).some(metric => metric.nulls.length > 0));
  section.append(
    html("div", {class: "controls"}, ...(runs.length > 1 ? runs.map(legendEntry) : []),
      html("label", {class: "smoothing"}, "Smoothing", slider, sliderText), resetButton),
    html("div", {class: "charts"}, ...charts.map(chart => chart.figure)),
    html("small", {}, "Faint lines are the values before smoothing. Drag across a chart to zoom.",
      hasNulls ? " A cross marks a value that was not finite." : ""));
  slider.oninput = applySmoothing;
  resetButton.onclick = () => setZoom(null);
  applySmoothing();
  new ResizeObserver(drawAll).observe(section);
} else {
  section.append(html("p", {}, "No step has finished yet."));
}
)js";

}  // namespace cli::reporting
