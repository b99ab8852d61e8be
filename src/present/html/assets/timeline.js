// Charts that share one axis, one zoom and one cursor.

const LEAST_DRAG_PIXELS = 8;
const DEEPEST_ZOOM = 1e-6;

// The number of the step that ran at a time, with a fraction for how far it had come.
function stepAt({ steps, charts }, time) {
  const i = indexAt(steps.x, time);
  if (i < 0) return steps.low[0];
  const length = (steps.x[i + 1] ?? charts[0].until) - steps.x[i];
  const share = length > 0 ? Math.min((time - steps.x[i]) / length, 1) : 0;
  return steps.low[i] + share * (steps.high[i] + 1 - steps.low[i]);
}

// A run's timeline with its steps as the axis, in place of its time.
function bySteps(data) {
  const at = (time) => stepAt(data, time);
  const charts = data.charts.map((chart) => ({
    ...chart,
    until: chart.until === null ? null : at(chart.until),
    series: chart.series.map((series) => ({ ...series, x: series.x.map(at) })),
  }));
  const marks = data.marks.map((mark) => ({ ...mark, from: at(mark.from), to: at(mark.to) }));
  const [from, to, steady] = [data.from, data.to, data.steady].map(at);
  return { ...data, axis: "step", steps: undefined, from, to, steady, charts, marks };
}

function parseTimeline(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const charts = data.charts.map((chart) => ({ ...chart, series: chart.series.map(parseSeries) }));
  return { ...data, charts, steps: data.steps && parseSeries(data.steps) };
}

class Timeline {
  constructor(root) {
    this.root = root;
    this.recorded = parseTimeline(root);
    this.labelled = this.recorded.labels.length > 0;
    this.axis = "time";
    const toolbar = add(root, "div", { class: "toolbar" });
    this.position = add(toolbar, "output");
    this.key = add(root, "div", { class: "marks" });
    this.charts = [];
    this.buttons = {};
    if (!this.labelled) this.addControls(root, toolbar);
    this.build();
    new ResizeObserver(() => this.plotWidth() !== this.width && this.draw()).observe(root);
  }

  // Makes the charts anew. Without a `range` to keep in view, they show the whole run.
  build(range) {
    const { recorded, root, key } = this;
    this.data = recorded.steps && this.axis === "step" ? bySteps(recorded) : recorded;
    this.steps = this.data.steps;
    if (recorded.steps) this.addAxisSwitch();
    for (const old of key.querySelectorAll("span")) old.remove();
    this.kinds = [...new Set(this.data.marks.map(({ kind }) => kind))];
    this.keys = this.kinds.map((kind) => add(key, "span", { class: `mark-${kind}` }, kind));
    for (const old of this.charts) old.figure.remove();
    this.charts = this.data.charts.map((chart) => new Chart(root, chart));
    const faulty = this.charts.some((chart) => chart.series.some(({ fault }) => fault.some((value) => value !== 0)));
    if (faulty) add(key, "span", { class: "mark-fault" }, "not finite");

    const { from, to } = this.data;
    const xs = this.charts.flatMap((chart) => chart.series.flatMap(({ x }) => [x[0], x.at(-1)]));
    this.home = [from, to > from ? to : from + 1];
    this.whole = [Math.min(...xs, from), Math.max(...xs, this.home[1])];
    [this.from, this.to] = range ?? this.home;
    for (const chart of this.charts) this.followPointer(chart.svg);
    this.draw();
  }

  // Takes the data of a newer copy of its element. A zoom and the cursor stay.
  update(fresh) {
    const zoomed = this.buttons.reset?.disabled === false;
    this.recorded = parseTimeline(fresh);
    this.build(zoomed ? [this.from, this.to] : undefined);
    if (this.pointer) this.point(this.under(this.pointer));
  }

  addAxisSwitch() {
    if (this.key.querySelector(".axes")) return;
    const group = add(this.key, "div", { class: "axes", role: "group", "aria-label": "The charts' axis" });
    for (const [axis, label] of [["time", "Time"], ["step", "Steps"]]) {
      const button = add(group, "button", { "aria-pressed": axis === this.axis }, label);
      button.addEventListener("click", () => {
        for (const one of group.children) one.setAttribute("aria-pressed", one === button);
        this.axis = axis;
        this.build();
      });
    }
  }

  addControls(root, toolbar) {
    const button = (label, title, action) => {
      const node = add(toolbar, "button", { title, "aria-label": title }, label);
      node.addEventListener("click", action);
      return node;
    };
    const keys = {
      ArrowLeft: () => this.pan(-0.25),
      ArrowRight: () => this.pan(0.25),
      "+": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      Escape: () => this.show(...this.home),
    };
    this.buttons = {
      earlier: button("‹", "Earlier", keys.ArrowLeft),
      later: button("›", "Later", keys.ArrowRight),
      out: button("−", "Zoom out", keys["-"]),
      in: button("+", "Zoom in", keys["+"]),
      reset: button("Reset", "Reset the zoom", keys.Escape),
    };
    root.tabIndex = 0;
    root.addEventListener("keydown", (event) => event.ctrlKey || event.metaKey || keys[event.key]?.());
  }

  followPointer(svg) {
    let start = null;
    const release = () => {
      start = null;
      for (const chart of this.charts) chart.select(0, 0);
    };
    if (!this.labelled) {
      svg.addEventListener("dblclick", () => this.show(...this.home));
      svg.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    }
    svg.addEventListener("pointerdown", (event) => {
      this.pointer = event;
      this.point(this.under(event));
      if (this.labelled || event.button !== 0) return;
      start = { x: this.under(event), pixel: event.clientX };
      svg.setPointerCapture(event.pointerId);
    });
    svg.addEventListener("pointermove", (event) => {
      const x = this.under(event);
      this.pointer = event;
      this.point(x);
      if (start) for (const chart of this.charts) chart.select(start.x, x);
    });
    svg.addEventListener("pointerup", (event) => {
      const ends = start && Math.abs(event.clientX - start.pixel) >= LEAST_DRAG_PIXELS && [start.x, this.under(event)];
      release();
      if (ends) this.show(Math.min(...ends), Math.max(...ends));
    });
    svg.addEventListener("pointercancel", release);
    svg.addEventListener("pointerleave", (event) => {
      if (event.pointerType === "touch") return;
      this.pointer = null;
      this.point(null);
    });
  }

  // A pinch on a trackpad arrives as a wheel with Ctrl. Plain scrolling stays the page's.
  wheel(event) {
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(clamp(event.deltaY, -30, 30) / 100), this.under(event));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / this.width);
    else return;
    event.preventDefault();
  }

  under(event) {
    const pixel = event.clientX - this.charts[0].svg.getBoundingClientRect().left - PLOT.left;
    return this.from + clamp(pixel / this.width, 0, 1) * (this.to - this.from);
  }

  zoom(factor, centre = (this.from + this.to) / 2) {
    this.show(centre - (centre - this.from) * factor, centre + (this.to - centre) * factor);
  }

  pan(share) {
    const shift = share * (this.to - this.from);
    this.show(this.from + shift, this.to + shift);
  }

  show(from, to) {
    const [first, last] = this.whole;
    const span = clamp(to - from, (last - first) * DEEPEST_ZOOM, last - first);
    this.from = clamp(from, first, last - span);
    this.to = this.from + span;
    this.draw();
  }

  plotWidth() {
    return Math.max(this.charts[0].svg.getBoundingClientRect().width - PLOT.left - PLOT.right, 50);
  }

  draw() {
    const { from, to, labelled } = this;
    const width = (this.width = this.plotWidth());
    const inView = this.data.marks.filter((mark) => mark.to >= from && mark.from <= to);
    const marks = this.kinds.map((kind) => [kind, inView.filter((mark) => mark.kind === kind)]);
    this.keys.forEach((key, i) => (key.hidden = marks[i][1].length === 0));
    const ticks = axisTicks(this.data, from, to, Math.max(width / 90, 4));
    for (const chart of this.charts) chart.draw({ from, to, width, marks, ticks, labelled, steady: this.data.steady });
    this.point(null);

    const same = (a, b) => Math.abs(a - b) < (to - from) * 1e-6;
    const [earlier, later] = [same(from, this.whole[0]), same(to, this.whole[1])];
    const reset = same(from, this.home[0]) && same(to, this.home[1]);
    const disabled = { earlier, later, out: earlier && later, reset };
    for (const [name, node] of Object.entries(this.buttons)) node.disabled = Boolean(disabled[name]);
  }

  point(x) {
    if (x !== null && this.data.axis !== "time") x = Math.round(x);
    for (const chart of this.charts) chart.point(x);
    if (x !== null) this.position.value = [this.describe(x), ...this.eventsAt(x)].join(" · ");
    else if (this.labelled) this.position.value = `By ${this.data.axis}`;
    else this.position.value = `${this.describe(this.from)} to ${this.describe(this.to)}`;
  }

  describe(x) {
    const { axis, labels } = this.data;
    if (axis === "time") return formatTime(x, (this.to - this.from) / 200);
    return `${axis} ${labels[clamp(x, 0, labels.length - 1)] ?? formatNumber(Math.round(x))}`;
  }

  // The step at x, and the marks that are there.
  eventsAt(x) {
    const reach = ((this.to - this.from) / this.width) * 4;
    const near = this.data.marks.filter(({ from, to }) => x >= from - reach && x <= to + reach);
    const labels = [...new Map(near.map(({ kind, label }) => [kind, label])).values()];
    const i = this.steps ? indexAt(this.steps.x, x) : -1;
    if (i < 0) return labels;
    const [first, last] = [this.steps.low[i], this.steps.high[i]].map((step) => step.toLocaleString("en-US"));
    return [first === last ? `step ${first}` : `steps ${first} to ${last}`, ...labels];
  }
}

const timelines = new WeakMap(); // by their elements

function startTimelines() {
  for (const root of document.querySelectorAll(".timeline")) {
    if (!timelines.has(root)) timelines.set(root, new Timeline(root));
  }
}

startTimelines();
