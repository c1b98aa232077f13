// Draws what charts.py describes. Pointing, tapping or the arrow keys show a position's values.
const INK = "#4b5563";
const FONT = "system-ui, sans-serif";
// Bokeh would read a bare string with dollar signs as TeX.
const literal = (text) => new Bokeh.PlainText({ text });
const pen = document.createElement("canvas").getContext("2d");

function textWidth(text, weight = "") {
  pen.font = `${weight} 12px ${FONT}`;
  return pen.measureText(text).width;
}

class Chart {
  constructor(holder, chart, title) {
    this.chart = chart;
    this.named = typeof chart.x[0] === "string";
    this.x = this.named ? [...chart.x.keys()] : chart.x;
    this.host = element("div", { className: "plot chart", role: "group", ariaLabel: `${title}. Arrow keys read it.` });
    if (chart.series.length > 1) holder.append(legend(chart.series.map(({ name, colour }) => ({ colour, label: name }))));
    if (chart.choices) holder.prepend(element("div", { className: "controls" }, this.menu()));
    holder.append(this.host);
  }

  menu() {
    const options = this.chart.labels.map((label) => element("option", {}, label));
    const menu = element("select", { autocomplete: "off", style: "max-width:100%" }, ...options);
    menu.onchange = () => this.choose(menu.selectedIndex);
    return element("label", { style: "max-width:100%" }, "Show ", menu);
  }

  // The band is drawn step by step, so that it stops at a gap.
  choose(index) {
    const [actual, forecast, ...edges] = this.chart.choices[index];
    const [low, high] = edges.map((values) => values.map((value) => value ?? NaN));
    this.band.data = { x: this.x, low, high };
    this.update([actual, forecast]);
  }

  show() {
    const { chart, x, host } = this;
    const plot = (this.plot = newPlot({ min_border_right: 16, min_border_top: 8 }));
    const margin = Math.max(0.6, (x.at(-1) - x[0]) / 200);
    plot.x_range.setv({ start: x[0] - margin, end: x.at(-1) + margin });
    this.drawAxes();
    if (chart.choices) {
      this.band = new Bokeh.ColumnDataSource({ data: { x: [], low: [], high: [] } });
      const edges = { x: { field: "x" }, bottom: { field: "low" }, top: { field: "high" }, width: 1 };
      plot.vbar({ ...edges, color: chart.series[1].colour, alpha: 0.25, line_color: null, source: this.band });
    }
    this.sources = chart.series.map((series, at) => this.drawSeries(series, at));
    if (chart.choices) this.choose(0);
    else this.update(chart.series.map(({ values }) => values));

    let at = -1;
    const point = ({ x: to, sx, sy }) => {
      at = x.reduce((best, value, index) => (Math.abs(value - to) < Math.abs(x[best] - to) ? index : best), 0);
      this.tell(at, sx, sy);
    };
    plot.on_event("mousemove", point);
    plot.on_event("tap", point);
    host.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step || event.altKey) return;
      event.preventDefault();
      at = Math.max(0, Math.min(x.length - 1, at + step));
      this.tell(at, 50 + ((host.offsetWidth - 70) * (at + 0.5)) / x.length, 60);
    });
    return showPlot(plot, host);
  }

  drawAxes() {
    const { chart, plot } = this;
    const [below, left] = [plot.below[0], plot.left[0]];
    for (const [axis, label] of [[below, chart.xLabel], [left, chart.yLabel]]) {
      axis.setv({ axis_label: label ? literal(label) : null, axis_label_text_font_style: "normal" });
      for (const part of ["axis_label", "major_label"]) {
        axis.setv({ [`${part}_text_font`]: FONT, [`${part}_text_font_size`]: "12px", [`${part}_text_color`]: INK });
      }
      axis.setv({ axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null, major_tick_out: 2 });
    }
    left.formatter = new Bokeh.NumeralTickFormatter({ format: chart.percent ? "0.[00]%" : "0,0.[000000]" });
    left.ticker.desired_num_ticks = 5;
    below.major_label_policy = new Bokeh.NoOverlap({ min_distance: 3 });
    below.ticker.min_interval = 1;
    if (this.named) {
      const ticks = chart.ticks ?? [...chart.x.entries()];
      below.ticker = new Bokeh.FixedTicker({ ticks: ticks.map(([at]) => at) });
      below.major_label_overrides = new Map(ticks.map(([at, label]) => [at, literal(label)]));
      const widest = Math.max(...ticks.flatMap(([, label]) => label.split("\n")).map((line) => textWidth(line)));
      if ((widest + 4) * (ticks.length + 0.2) > this.host.offsetWidth - 70) {
        below.setv({ major_label_orientation: 1, major_label_policy: new Bokeh.AllLabels() });
      }
    }
    plot.xgrid.ticker = new Bokeh.FixedTicker({ ticks: chart.rules ?? [] });
  }

  drawSeries({ colour: color, spreads }, at) {
    const { chart, plot } = this;
    const width = 0.8 / chart.series.length;
    const x = this.x.map((value) => value + (chart.bars ? (at + 0.5) * width - 0.4 : 0));
    const source = new Bokeh.ColumnDataSource({ data: { x, y: x, low: x, high: x } });
    const [across, y] = [{ field: "x" }, { field: "y" }];
    if (chart.bars) plot.vbar({ x: across, top: y, width, color, line_color: null, source });
    else plot.line({ x: across, y, color, line_width: 2, source });
    if (!chart.bars && x.length <= 30) plot.scatter({ x: across, y, color, size: 4, source });
    if (spreads) plot.segment({ x0: across, x1: across, y0: { field: "low" }, y1: { field: "high" }, color, source });
    return source;
  }

  update(values) {
    this.values = values;
    const drawn = this.sources.flatMap((source, at) => {
      const y = values[at].length ? values[at].map((value) => value ?? NaN) : this.x.map(() => NaN);
      const reach = (sign) => y.map((value, index) => value + sign * (this.chart.series[at].spreads?.[index] ?? 0));
      source.data = { x: source.data.x, y, low: reach(-1), high: reach(1) };
      return [...source.data.low, ...source.data.high].filter(Number.isFinite);
    });
    drawn.push(...(this.band?.data.high ?? []).filter(Number.isFinite));
    const [low, high] = drawn.length ? [Math.min(...drawn), Math.max(...drawn)] : [0, 1];
    const margin = 0.06 * (high - (this.chart.fromZero ? 0 : low) || Math.abs(high) || 1);
    this.plot.y_range.setv({ start: this.chart.fromZero ? 0 : low - margin, end: high + margin });
    this.plot.left[0].ticker.min_interval = !this.chart.percent && drawn.every(Number.isInteger) ? 1 : 0;
  }

  tell(at, x, y) {
    const { chart } = this;
    const written = chart.percent ? percent : plain;
    const lines = chart.series.map(({ name, colour, sizes, spreads }, series) => {
      const value = this.values[series][at];
      const spread = spreads?.[at] ? ` ± ${written(spreads[at])}` : "";
      const size = sizes?.[at] ? ` of ${plain(sizes[at])} targets` : "";
      return [swatch(colour), `${name}: ${value === null ? (chart.blank ?? "too few") : written(value) + spread + size}`];
    });
    const { low, high } = this.band?.data ?? {};
    if (Number.isFinite(low?.[at])) lines.push(`80% interval: ${plain(low[at])} to ${plain(high[at])}`);
    const unit = chart.series.some(({ name }) => name === chart.yLabel) ? [] : [element("small", {}, chart.yLabel)];
    showTooltip(this.host, x, y, [chart.xLabel, chart.x[at]].filter(String).join(": "), ...lines, ...unit);
  }
}
