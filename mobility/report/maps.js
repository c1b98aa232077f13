// Draws what maps.py describes. Positions are metres of Web Mercator; `scale` is metres to a pixel.
const FINGER_PX = 24;
const [BLUE, ORANGE, DARK] = ["#1f6fb2", "#c8500e", "#1b2430"];
const field = (name) => ({ field: name });

function along(steps, axis) {
  let at = 0;
  return steps.filter((_, index) => index % 2 === axis).map((step) => (at += step));
}

const [centreX, centreY] = [0, 1].map((axis) => places?.centres.map((centre) => centre[axis]));
const [outlineX, outlineY] = [0, 1].map((axis) =>
  places?.outlines.map((polygons) => polygons.map((rings) => rings.map((steps) => along(steps, axis)))),
);
const [groundX, groundY] = [0, 1].map((axis) => places?.ground.flatMap((steps) => [...along(steps, axis), NaN]));
const outlined = places && [...places.names.keys()].filter((place) => outlineX[place].length);
const extents = outlineX?.map((xs, place) => bounds(xs.flat(2), outlineY[place].flat(2)));
const CROWDED = places && places.names.length + groundX.length / 20 > 1500;

function bounds(xs, ys) {
  const [least, most] = [Math.min, Math.max].map((pick, side) => (values) =>
    values.reduce((one, other) => pick(one, other), side ? -Infinity : Infinity),
  );
  return [least(xs), least(ys), most(xs), most(ys)];
}
const boundsOf = (points) => bounds(points.map(([x]) => x), points.map(([, y]) => y));
const within = ([west, south, east, north], x, y) => x >= west && x <= east && y >= south && y <= north;

function contains(place, x, y) {
  if (!within(extents[place], x, y)) return false;
  const ringsY = outlineY[place].flat();
  const crossings = outlineX[place].flat().flatMap((xs, ring) =>
    xs.filter((x1, at) => {
      const [y1, x0, y0] = [ringsY[ring][at], xs.at(at - 1), ringsY[ring].at(at - 1)];
      return y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0);
    }),
  );
  return crossings.length % 2 === 1;
}

// Bends to the right of travel, so that the two directions stay apart.
function curve([x0, y0], [x1, y1]) {
  const [bendX, bendY] = [(x0 + x1) / 2 + (y1 - y0) / 6, (y0 + y1) / 2 - (x1 - x0) / 6];
  const steps = Array.from({ length: 25 }, (_, at) => at / 24);
  const between = (start, bend, end) => steps.map((t) => (1 - t) ** 2 * start + 2 * t * (1 - t) * bend + t ** 2 * end);
  return { xs: between(x0, bendX, x1), ys: between(y0, bendY, y1) };
}

class PlaceMap {
  constructor(holder, map, title) {
    Object.assign(this, { holder, map, title, arcs: [], pins: [] });
    this.number = maps.push(this) - 1;
    const keys = "Arrow keys move it, plus and minus zoom, and Enter chooses what is in the middle.";
    this.host = element("div", { className: "plot map", role: "application", ariaLabel: `${title}. ${keys}` });
    const button = (text, ariaLabel, onclick) => element("button", { ariaLabel, onclick }, text);
    this.inView = element("output", { ariaLive: "off" });
    const buttons = element(
      "div",
      { className: "buttons" },
      button("+", "Zoom in", () => this.move(0, 0, 0.5)),
      button("−", "Zoom out", () => this.move(0, 0, 2)),
      button("Reset", null, () => this.fit(this.frame)),
      !map.route && button("Show all", null, () => this.fit(boundsOf(places.centres))),
    );
    const controls = map.route ? [] : [searchBox((place) => (choose(place), this.approach(place))), this.menu()];
    holder.append(element("div", { className: "controls" }, ...controls, buttons));
    const column = element("div", {}, this.host);
    holder.append(element("div", { className: map.route ? "example" : "beside" }, column));
    const entries = map.legend.filter(({ label }) => label);
    const arcs = map.arcLegend ? [{ colour: ORANGE, label: `Lines: ${map.arcLegend}` }] : [];
    if (!map.route) {
      column.append(this.inView, legend([...entries, ...arcs], map.title));
      this.details = new Details(holder.lastChild, this);
    }
    this.frame = map.route ? boundsOf([...map.route, ...map.pins.map(([at]) => at)]) : places.frame;
  }

  get view() {
    return state.views[this.number] ?? this.map.view ?? 0;
  }

  get chosen() {
    return this.map.route ? null : (state.chosen ?? this.map.chosen ?? null);
  }

  get box() {
    const { x_range: x, y_range: y } = this.plot;
    return [x.start, y.start, x.end, y.end];
  }

  get scale() {
    return (this.box[2] - this.box[0]) / this.width;
  }

  menu() {
    if (!this.map.views) return null;
    const menu = element("select", { autocomplete: "off" }, ...this.map.views.map((view) => element("option", {}, view)));
    menu.selectedIndex = this.view;
    menu.onchange = () => {
      state.views[this.number] = menu.selectedIndex;
      remember();
      this.update();
    };
    return element("label", {}, `${this.map.control} `, menu);
  }

  async show() {
    const zoom = new Bokeh.WheelZoomTool({ maintain_focus: false, speed: 1 / 400 });
    const bare = { x_axis_type: null, y_axis_type: null, min_border: 0, lod_threshold: null };
    const plot = (this.plot = newPlot({ ...bare, tools: [new Bokeh.PanTool(), zoom] }));
    plot.toolbar.active_scroll = zoom;
    this.drawLayers();
    this.fit(this.frame);
    this.update();
    this.listen();
    this.plotView = await showPlot(plot, this.host);
    await Promise.all(this.details?.parts.map(({ shown }) => shown) ?? []);
  }

  drawLayers() {
    const { plot, map } = this;
    const source = (...names) => new Bokeh.ColumnDataSource({ data: Object.fromEntries(names.map((name) => [name, []])) });
    const [x, y, xs, ys, color] = ["x", "y", "xs", "ys", "colour"].map(field);
    if (places.tiles) {
      const tile_source = new Bokeh.WMTSTileSource({ url: places.tiles, max_zoom: 19 });
      plot.add_renderers(new Bokeh.TileRenderer({ tile_source }));
    }
    plot.line({ x: groundX, y: groundY, color: "#b4bcc7", line_width: 1 / devicePixelRatio });
    const layers = (this.layers = {
      areas: source("xs", "ys", "colour"),
      dots: source("x", "y", "colour"),
      ring: source("xs", "ys"),
      arcs: source("xs", "ys", "width"),
      pins: source("x", "y", "left", "up", "text", "colour"),
    });
    const fill = { fill_color: color, fill_alpha: places.tiles ? 0.7 : 0.9 };
    this.areas = plot.multi_polygons({ xs, ys, ...fill, line_color: "#ffffff", line_width: 0.5, source: layers.areas }).glyph;
    plot.multi_line({ xs, ys, color: DARK, line_width: 2.5, source: layers.ring });
    if (map.route) {
      const legs = map.route.slice(1).map((to, at) => curve(map.route[at], to));
      plot.multi_line({ xs: legs.map((leg) => leg.xs), ys: legs.map((leg) => leg.ys), color: BLUE, line_dash: "dashed" });
    }
    plot.multi_line({ xs, ys, color: ORANGE, alpha: 0.55, line_width: field("width"), line_cap: "round", source: layers.arcs });
    const size = places.names.length > 3000 ? 6 : places.names.length > 300 ? 9 : 13;
    plot.scatter({ x, y, size, fill_color: color, line_color: size > 6 ? "#66717f" : null, source: layers.dots });
    const [left, up] = [field("left"), field("up")];
    plot.segment({ x0: x, y0: y, x1: left, y1: up, color, line_width: 1.5, source: layers.pins });
    plot.scatter({ x, y, size: 7, fill_color: color, line_color: "#ffffff", source: layers.pins });
    plot.text({
      ...{ x: left, y: up, text: field("text"), anchor: "center", padding: [3, 6], border_radius: 9 },
      ...{ text_font: FONT, text_font_size: "12px", text_font_style: "bold", text_color: "#ffffff" },
      ...{ background_fill_color: color, source: layers.pins },
    });
    this.metres = new Bokeh.Range1d();
    const look = { bar_line_color: INK, label_text_color: INK, label_text_font_size: "12px", background_fill_alpha: 0.6 };
    plot.add_layout(new Bokeh.ScaleBar({ range: this.metres, location: "bottom_left", bar_length: 0.15, padding: 4, margin: 6, ...look }));
  }

  listen() {
    const { plot, host } = this;
    plot.on_event("mousemove", ({ x, y, sx, sy }) => this.tell(x, y, sx, sy));
    plot.on_event("panstart", () => (this.dragging = true));
    plot.on_event("panend", () => {
      this.dragging = false;
      this.settle();
    });
    plot.on_event("tap", ({ x, y, sx, sy }) => {
      if (this.details) choose((this.framed = this.placeAt(x, y)));
      this.tell(x, y, sx, sy);
    });
    const moved = () => {
      if (this.looking) return;
      hideTooltip();
      if (CROWDED && this.plotView) this.slide();
      clearTimeout(this.settling);
      if (!this.dragging) this.settling = setTimeout(() => this.settle(), 200);
    };
    [plot.x_range, plot.y_range].forEach((range) => range.change.connect(moved));
    // Until the map is clicked, the wheel goes on scrolling the page.
    const passOn = (event) => host.matches(":focus-within") || event.ctrlKey || event.stopPropagation();
    host.addEventListener("wheel", passOn, { capture: true, passive: true });
    const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
    Object.assign(moves, { "+": [0, 0, 0.5], "=": [0, 0, 0.5], "-": [0, 0, 2] });
    host.addEventListener("keydown", (event) => {
      const [west, south, east, north] = this.box;
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      if (event.key === "Enter") choose(this.placeAt((west + east) / 2, (south + north) / 2, Infinity));
      else if (event.key === "Escape") choose(null);
      else if (moves[event.key]) this.move(...moves[event.key]);
      else return;
      event.preventDefault();
    });
    new ResizeObserver(() => {
      if (!host.offsetWidth || (host.offsetWidth === this.width && host.offsetHeight === this.height)) return;
      if (places.tiles) [this.width, this.height] = [host.offsetWidth, host.offsetHeight]; // Bokeh then keeps the shape
      else this.fit(this.box, 0);
    }).observe(host);
  }

  // While the reader drags or zooms, a still of the map moves, which takes no longer for 10,000 regions than for ten.
  slide() {
    if (!this.still) {
      this.still = element("div", { className: "still" }, this.plotView.export().canvas);
      this.host.append(this.still);
      this.plot.renderers.forEach((renderer) => (renderer.visible = false));
    }
    const [{ box, scale }, [west, , east, north]] = [this, this.settled];
    const shift = `${(west - box[0]) / scale}px, ${(box[3] - north) / scale}px`;
    this.still.style.transform = `translate(${shift}) scale(${(east - west) / (box[2] - box[0])})`;
  }

  look(x, y, scale) {
    this.looking = true;
    this.plot.x_range.setv({ start: x - (scale * this.width) / 2, end: x + (scale * this.width) / 2 });
    this.plot.y_range.setv({ start: y - (scale * this.height) / 2, end: y + (scale * this.height) / 2 });
    this.looking = false;
    this.settle();
  }

  fit([west, south, east, north], margin = this.map.route ? 90 : 50) {
    [this.width, this.height] = [this.host.offsetWidth, this.host.offsetHeight];
    const scale = Math.max((east - west) / (this.width - margin), (north - south) / (this.height - margin));
    this.look((west + east) / 2, (south + north) / 2, Math.max(scale, margin && 2));
  }

  move(right, up, zoom = 1) {
    const [west, south, east, north] = this.box;
    const step = 80 * this.scale;
    this.look((west + east) / 2 + right * step, (south + north) / 2 + up * step, this.scale * zoom);
  }

  // Frames a place with its destinations.
  approach(place) {
    const [x, y] = places.centres[place];
    const corners = [[x - 1200, y - 1200], [x + 1200, y + 1200]];
    const outline = outlineX[place].length ? [extents[place].slice(0, 2), extents[place].slice(2)] : [];
    this.fit(boundsOf([...corners, ...outline, ...this.arcs.map(({ end }) => end)]), 90);
  }

  reveal() {
    this.approach(this.chosen);
    this.holder.closest("figure").scrollIntoView();
    this.details.heading.focus({ preventScroll: true });
  }

  update() {
    if (!this.layers) return;
    const { map, chosen, layers } = this;
    const classes = map.classes[this.view] ?? map.classes[0];
    if (classes !== this.classes) {
      this.classes = classes;
      this.dotted = null;
      const of = (values) => outlined.map((place) => values[place]);
      layers.areas.data = { xs: of(outlineX), ys: of(outlineY), colour: of(classes).map((at) => map.legend[at].colour) };
    }
    const closed = (outlines) => (outlines[chosen] ?? []).flat().map((ring) => [...ring, ring[0]]);
    layers.ring.data = { xs: closed(outlineX), ys: closed(outlineY) };
    const listed = this.details?.update() ?? [];
    const ranked = map.arcs ? listed : [];
    let arcs = map.arcs ?? [];
    this.pins = (map.pins ?? []).map(([at, text, guess]) => ({ at, text, colour: guess ? ORANGE : BLUE }));
    if (chosen !== null) {
      const start = places.centres[chosen];
      const name = places.names[chosen].replace(/\s+/g, " ").replace(/^(.{28}).{2,}/u, "$1…");
      arcs = ranked.map(({ to, weight, text }) => [start, places.centres[to], weight, text]);
      const numbered = ranked.map(({ to }, rank) => ({ at: places.centres[to], text: `${rank + 1}`, colour: ORANGE }));
      this.pins = [{ at: start, text: name, colour: DARK }, ...numbered];
    }
    this.arcs = arcs.map(([start, end, weight, text]) => ({ ...curve(start, end), end, text, width: 0.7 + 5 * weight ** 1.5 }));
    layers.arcs.data = Object.fromEntries(["xs", "ys", "width"].map((key) => [key, this.arcs.map((arc) => arc[key])]));
    // A map that is about one place follows the choice; the others move only if they must.
    const follows = chosen !== null && chosen !== this.framed && ("chosen" in map || !within(this.box, ...places.centres[chosen]));
    this.framed = chosen;
    if (follows) this.approach(chosen);
    else this.settle();
  }

  // All that depends on where the map looks.
  settle() {
    const { box, scale, layers, map, classes, still } = this;
    Object.assign(this, { settled: box, still: null });
    this.plot.renderers.forEach((renderer) => (renderer.visible = true));
    if (still) setTimeout(() => still.remove(), 60); // once Bokeh has painted
    this.metres.setv({ start: 0, end: (box[2] - box[0]) / Math.cosh((box[1] + box[3]) / 2 / 6378137) });
    const seen = places.centres.filter(([x, y]) => within(box, x, y)).length;
    this.inView.value = `${plain(seen)} of ${plain(places.names.length)} ${places.noun}s are in view.`;
    if (!classes) return;
    // An outline too small to see gets a dot, unless there are so many that they merge.
    const speck = (outlined.length > 300 ? 1 : 7) * scale;
    const dotted = [...classes.keys()].filter((place) => !(extents[place][2] - extents[place][0] > speck)).reverse();
    // White edges would wash small outlines out.
    if (outlined.length) this.areas.line_alpha = Number(extents[outlined[0]][2] - extents[outlined[0]][0] > 8 * scale);
    if (dotted.length !== this.dotted?.length) {
      const of = (values) => dotted.map((place) => values[place]);
      layers.dots.data = { x: of(centreX), y: of(centreY), colour: of(classes).map((at) => map.legend[at].colour) };
    }
    this.dotted = dotted;
    this.placePins();
  }

  // Each label takes the nearest free spot, with a line to its place.
  placePins() {
    const { scale, box } = this;
    const scaleBar = { left: box[0], up: box[1], wide: 0.25 * (box[2] - box[0]), high: 44 * scale };
    const taken = [scaleBar, ...this.pins.map(({ at: [left, up] }) => ({ left, up, wide: 3 * scale, high: 3 * scale }))];
    const data = { x: [], y: [], left: [], up: [], text: [], colour: [] };
    for (const { at: [x, y], text, colour } of this.pins) {
      const [wide, high] = [(textWidth(text, "bold") / 2 + 8) * scale, 11 * scale];
      const covers = (other) => Math.abs(other.left - left) < other.wide + wide && Math.abs(other.up - up) < other.high + high;
      let left, up;
      for (let turn = 0; turn < 400; turn++) {
        const away = (19 + 12 * Math.floor(turn / 8)) * scale;
        [left, up] = [x + away * Math.sin((turn * Math.PI) / 4), y + away * Math.cos((turn * Math.PI) / 4)];
        if (within(box, x, y)) {
          left = Math.max(box[0] + wide, Math.min(box[2] - wide, left));
          up = Math.max(box[1] + high, Math.min(box[3] - high, up));
        }
        if (!taken.some(covers)) break;
      }
      taken.push({ left, up, wide, high });
      Object.entries({ x, y, left, up, text, colour }).forEach(([key, value]) => data[key].push(value));
    }
    this.layers.pins.data = data;
  }

  // A dot under the pointer, else the outline around it, else whatever is within a finger's reach.
  placeAt(x, y, reachPx = FINGER_PX) {
    const awayPx = (place) => Math.hypot(centreX[place] - x, centreY[place] - y) / this.scale;
    const nearest = (among, limitPx) => {
      const best = among.reduce((one, other) => (awayPx(other) <= awayPx(one) ? other : one), among[0]);
      return awayPx(best) <= limitPx ? best : null;
    };
    const around = () => outlined.find((place) => contains(place, x, y));
    return nearest(this.dotted, 7) ?? around() ?? nearest([...centreX.keys()], reachPx);
  }

  tell(x, y, sx, sy) {
    if (this.still || this.dragging) return hideTooltip();
    const place = this.placeAt(x, y);
    const near = ({ xs, ys }) => xs.some((at, step) => Math.hypot(at - x, ys[step] - y) < 5 * this.scale);
    const arc = this.arcs.find(near)?.text;
    this.host.classList.toggle("pointing", place !== null);
    if (place === null) return arc ? showTooltip(this.host, sx, sy, arc) : hideTooltip();
    showTooltip(this.host, sx, sy, places.names[place], ...this.facts(place), ...(arc ? [element("small", {}, arc)] : []));
  }

  facts(place) {
    const { colour, label } = this.map.legend[this.classes[place]];
    const counts = Object.entries(places.counts).map(([unit, values]) => `${plain(values[place])} ${unit}`);
    return [[counts.join(", ")], ...(label && !this.map.shaded ? [[swatch(colour), label]] : [])];
  }
}
