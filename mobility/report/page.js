// What charts and maps share. Users' text only ever becomes text nodes, never markup.
"use strict";
const places = JSON.parse(document.getElementById("places").textContent);
const tooltip = document.getElementById("tooltip");
const plots = [];
const maps = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

const swatch = (colour) => element("i", { className: "swatch", style: `background:${colour}` });
const plain = (value) => value.toLocaleString("en", { maximumSignificantDigits: Number.isInteger(value) ? 21 : 4 });
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function legend(entries, title) {
  const items = entries.map(({ colour, label, note }) =>
    element("li", {}, swatch(colour), label, note && element("small", {}, note)),
  );
  const className = entries.some(({ note }) => note) ? "legend long" : "legend";
  return element("ul", { className }, title && element("li", { className: "title" }, title), ...items);
}

function showTooltip(host, x, y, title, ...lines) {
  tooltip.replaceChildren(element("b", {}, title), ...lines.map((line) => element("div", {}, ...[line].flat())));
  tooltip.hidden = false;
  const box = host.getBoundingClientRect();
  const left = Math.max(4, Math.min(box.left + x + 14, document.body.clientWidth - tooltip.offsetWidth - 4));
  const above = box.top + y - tooltip.offsetHeight - 14;
  tooltip.style.translate = `${left + scrollX}px ${(above < 0 ? box.top + y + 20 : above) + scrollY}px`;
}
const hideTooltip = () => (tooltip.hidden = true);

function newPlot(options) {
  const ranges = { x_range: new Bokeh.Range1d(), y_range: new Bokeh.Range1d() };
  const bare = { toolbar_location: null, tools: [], context_menu: null, outline_line_color: null };
  const clear = { background_fill_color: null, border_fill_color: null };
  return Bokeh.Plotting.figure({ ...ranges, ...bare, ...clear, sizing_mode: "stretch_both", ...options });
}

async function showPlot(plot, host) {
  host.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && hideTooltip());
  host.addEventListener("focusout", hideTooltip);
  // Plotting.show would wait for every tile, so a slow tile server would hold up the rest of the page.
  const views = await Bokeh.embed.add_document_standalone(new Bokeh.Document({ roots: [plot] }), host);
  const view = views.get_one(plot);
  plots.push({ host, view });
  return view;
}

// The reader's choices live in the history entry, and the controls follow them, so that Back brings back both.
const madeFrom = document.querySelector("meta[name=made-from]").content;
const state = history.state?.madeFrom === madeFrom ? history.state : { madeFrom, chosen: null, views: {} };
const remember = () => history.replaceState(state, "");
addEventListener("hashchange", remember);

function choose(place) {
  state.chosen = place;
  remember();
  maps.forEach((map) => map.update());
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest("table [data-place]");
  if (!link || !maps.length) return;
  choose(Number(link.dataset.place));
  (maps.find(({ host }) => link.closest(".cards").contains(host)) ?? maps[0]).reveal();
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && hideTooltip());

// A plot cannot lay itself out again in time for the printer, so paper gets a copy that scales.
addEventListener("beforeprint", () => {
  document.querySelectorAll(".printed").forEach((copy) => copy.remove());
  for (const { host, view } of plots.filter(({ host }) => host.offsetWidth)) {
    host.after(element("div", { className: "printed" }, view.export().canvas));
  }
});

addEventListener("DOMContentLoaded", async () => {
  const pictures = [...document.querySelectorAll(".picture")].map((holder) => {
    const picture = JSON.parse(holder.textContent);
    const title = holder.closest("figure").querySelector("h3").textContent;
    return picture.kind === "map" ? new PlaceMap(holder, picture, title) : new Chart(holder, picture, title);
  });
  for (const picture of pictures) {
    await picture.show();
    await new Promise((resume) => setTimeout(resume, 20)); // so that it is painted, and the page answers meanwhile
  }
  document.body.dataset.ready = "";
});
