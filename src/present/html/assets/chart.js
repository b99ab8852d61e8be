// One chart, drawn as SVG for the part of the axis that is in view.

const PLOT = { left: 62, right: 6, top: 10, height: 84, bottom: 22 };
const PIXELS_PER_COLUMN = 3;
const MOST_DOTS = 16;

function add(parent, tag, attributes = {}, content = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = content;
  return parent.appendChild(node);
}

// A series that was not thinned comes without extremes: each value is its own.
function parseSeries(series) {
  const numbers = (list) => list?.split(" ").map(Number);
  const mean = numbers(series.mean);
  const fault = numbers(series.fault) ?? mean.map((value) => (Number.isFinite(value) ? 0 : value));
  const [low, high] = [numbers(series.low) ?? mean, numbers(series.high) ?? mean];
  return { ...series, x: numbers(series.x), mean, low, high, fault };
}

// The values in view and one beyond each edge, with those that lie within `width` of each other joined.
// One that lasts longer than that, such as a stalled step, stays alone.
function columnsOf(series, { from, to, steady }, width) {
  const columns = [];
  const last = Math.min(indexAt(series.x, to) + 1, series.x.length - 1);
  for (let i = Math.max(indexAt(series.x, from), 0); i <= last; i++) {
    // The warm-up's steps never share a column with the later ones.
    const slot = Math.floor((series.x[i] - steady) / width);
    const lasts = (series.x[i + 1] ?? Infinity) - series.x[i] > width;
    if (lasts || columns.at(-1)?.slot !== slot) {
      columns.push({ slot, x: series.x[i], sum: 0, count: 0, low: Infinity, high: -Infinity, fault: 0 });
    }
    const column = columns.at(-1);
    if (series.fault[i] !== 0) column.fault = series.fault[i];
    if (!Number.isFinite(series.mean[i])) continue;
    column.sum += series.mean[i];
    column.count += 1;
    column.low = Math.min(column.low, series.low[i]);
    column.high = Math.max(column.high, series.high[i]);
  }
  for (const column of columns) column.mean = column.count ? column.sum / column.count : column.fault;
  return columns;
}

// Turns the layers' values into shares of their sum, each with the share that lies below it.
function stack(layers) {
  layers[0].forEach((_, i) => {
    const total = layers.reduce((sum, columns) => sum + columns[i].mean, 0) || 1;
    let base = 0;
    for (const columns of layers) {
      const share = columns[i].mean / total;
      Object.assign(columns[i], { base, mean: share, low: share, high: share });
      base += share;
    }
  });
}

class Chart {
  constructor(parent, data) {
    this.unit = data.unit;
    this.stacked = data.stacked;
    this.until = data.until;
    this.series = data.series;
    this.figure = add(parent, "figure", { class: "chart" });
    const caption = add(this.figure, "figcaption");
    add(caption, "h3", {}, data.title);
    this.readings = this.series.map(({ name, colour }) =>
      add(name ? add(caption, "span", { style: `--colour:var(--${colour})` }, name) : caption, "output"));
    this.height = this.stacked ? 56 : PLOT.height;
    const height = PLOT.top + this.height + PLOT.bottom;
    this.svg = add(this.figure, "svg", { height, role: "img", "aria-label": data.title });
  }

  // `view` has the range in view, the plot's width, and the axis's ticks and marks.
  draw(view) {
    this.view = view;
    const resolution = ((view.to - view.from) / view.width) * PIXELS_PER_COLUMN;
    this.columns = this.series.map((series) => columnsOf(series, view, resolution));
    if (this.stacked) stack(this.columns);
    this.scale = this.fitScale();
    this.svg.replaceChildren();
    this.drawAxes();
    const plot = add(this.svg, "svg", { x: PLOT.left, y: PLOT.top - 3, width: view.width, height: this.height + 6 });
    this.plot = add(plot, "g", { transform: "translate(0 3)" });
    this.drawMarks();
    this.columns.forEach((columns, i) => {
      const group = add(this.plot, "g", { style: `--colour:var(--${this.series[i].colour})` });
      if (this.stacked) this.drawLayer(group, columns);
      else this.drawCurve(group, columns);
    });
    this.selection = add(this.plot, "rect", { class: "selection", height: this.height });
    this.cursor = add(this.plot, "path", { class: "cursor" });
    this.point(null);
  }

  // A first step can take a thousand times as long as the rest, and would flatten them.
  fitScale() {
    const { from, to, steady } = this.view;
    const all = this.columns.flat().filter((column) => column.count);
    const inView = all.filter(({ x }) => x >= from && x <= to);
    const settled = this.unit === "ms" ? inView.filter(({ x }) => x >= steady) : inView;
    const fitted = [settled, inView, all].find((columns) => columns.length > 1) ?? all;
    const low = fitted.reduce((least, column) => Math.min(least, column.low), Infinity);
    const high = fitted.reduce((most, column) => Math.max(most, column.high), -Infinity);
    return valueScale(low, high, this.unit);
  }

  left(x) {
    const { from, to, width } = this.view;
    return Number(clamp(((x - from) / (to - from)) * width, -1e6, 1e6).toFixed(1));
  }

  top(value) {
    const { from, to } = this.scale;
    return Number(clamp(((to - value) / (to - from)) * this.height || 0, -1e4, 1e4).toFixed(1));
  }

  upright(x, height = this.height) {
    return `M${this.left(x)} ${this.height}v${-height}`;
  }

  drawAxes() {
    const axes = add(this.svg, "g", { transform: `translate(${PLOT.left} ${PLOT.top})` });
    for (const [value, label] of this.scale.ticks) {
      add(axes, "path", { class: "grid", d: `M0 ${Math.round(this.top(value)) + 0.5}h${this.view.width}` });
      add(axes, "text", { x: -8, y: this.top(value) + 4, "text-anchor": "end" }, label);
    }
    for (const [x, label] of this.view.ticks) {
      const anchor = this.left(x) > this.view.width - 20 ? "end" : "middle";
      add(axes, "text", { x: this.left(x), y: this.height + 16, "text-anchor": anchor }, label);
    }
  }

  drawMarks() {
    for (const [kind, marks] of this.view.marks) {
      const spans = marks.filter(({ from, to }) => to > from).map(({ from, to }) =>
        `${this.upright(from)}H${Math.max(this.left(to), this.left(from) + 1)}V${this.height}z`);
      add(this.plot, "path", { class: `span mark-${kind}`, d: spans.join("") });
      // Many lines would hide the curve, so they shrink to ticks.
      const crowded = marks.length > this.view.width / 30;
      const height = crowded ? 4 : this.height;
      const moments = marks.filter(({ from, to }) => to === from).map(({ from }) => this.upright(from, height));
      add(this.plot, "path", { class: `moment mark-${kind}${crowded ? " crowded" : ""}`, d: moments.join("") });
    }
  }

  // The corners of the line through each column's `level`. Where values are held, it is a staircase.
  corners(columns, level) {
    return columns.flatMap((column, i) => {
      const xs = this.until === null ? [column.x] : [column.x, columns[i + 1]?.x ?? Math.max(this.until, column.x)];
      return xs.map((x) => [this.left(x), this.top(level(column))]);
    });
  }

  band(columns, lower, upper) {
    return `M${[...this.corners(columns, upper), ...this.corners(columns, lower).reverse()].join("L")}z`;
  }

  drawCurve(group, columns) {
    const draw = (kind, d) => add(group, "path", { class: kind, d });
    draw("fault", columns.map(({ x, fault }) => (fault === 0 ? "" : this.upright(x))).join(""));
    const finite = columns.filter((column) => column.count);
    if (!finite.length) return;
    const points = this.corners(finite, ({ mean }) => mean);
    if (finite.some(({ low, high }) => low < high)) draw("spread", this.band(finite, (c) => c.low, (c) => c.high));
    if (this.series.length === 1) draw("wash", this.band(finite, () => this.scale.from, ({ mean }) => mean));
    draw("curve", `M${points.join("L")}`);
    if (this.until === null && finite.length <= MOST_DOTS) draw("dots", points.map((point) => `M${point}h0`).join(""));
  }

  drawLayer(group, columns) {
    add(group, "path", { class: "layer", d: this.band(columns, ({ base }) => base, ({ base, mean }) => base + mean) });
  }

  // Shows the values at x, or without one an overview of what is in view.
  point(x) {
    this.cursor.setAttribute("d", x === null ? "" : this.upright(x));
    this.columns.forEach((columns, i) => {
      this.readings[i].value = x === null ? this.overview(this.series[i], columns) : this.readingAt(columns, x);
    });
  }

  // Memory, a loss or a score is judged by where it ends, and the rest by their mean.
  overview(series, columns) {
    const { from, to, steady, labelled } = this.view;
    const shown = (label, value) => `${label} ${formatValue(value, this.unit)}`;
    const inView = columns.filter(({ x }) => x >= from && x <= to);
    if (this.stacked || labelled || !inView.length) return "";
    if (!this.unit || this.unit === "bytes") return shown("ends at", series.mean[indexAt(series.x, to)]);
    const settled = inView.at(-1).x >= steady ? inView.filter(({ x }) => x >= steady) : inView;
    const total = (key) => settled.reduce((sum, column) => sum + column[key], 0);
    return shown("mean", total("sum") / total("count"));
  }

  readingAt(columns, x) {
    const column = columns[indexAt(columns.map((one) => one.x), x)];
    if (!column || (this.view.labelled && column.x !== x)) return "n/a";
    const show = (value) => formatValue(value, this.unit);
    if (column.fault !== 0) return show(column.fault);
    const [low, high] = [show(column.low), show(column.high)];
    return low === high ? show(column.mean) : `${show(column.mean)} (${low} to ${high})`;
  }

  select(from, to) {
    this.selection.setAttribute("x", this.left(Math.min(from, to)));
    this.selection.setAttribute("width", Math.abs(this.left(to) - this.left(from)));
  }
}
