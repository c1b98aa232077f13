"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

if (data.destinations) {
  const regions = [...byId("origins").children];
  let origin = 0;
  const show = () => {
    const ranked = data.destinations[byId("moment").selectedIndex][origin].filter(([to]) => to >= 0);
    const [x1, y1] = data.centres[origin];
    regions.forEach((region) => (region.style.fill = ""));
    byId("arcs").replaceChildren();
    byId("ranking").replaceChildren();
    for (const [to, share] of ranked) {
      const [x2, y2] = data.centres[to];
      const arc = byId("arcs").appendChild(document.createElementNS(byId("arcs").namespaceURI, "path"));
      const bend = `${(x1 + x2) / 2 - (y2 - y1) / 6} ${(y1 + y2) / 2 + (x2 - x1) / 6}`;
      arc.setAttribute("class", "expected");
      arc.setAttribute("d", `M${x1} ${y1}Q${bend} ${x2} ${y2}`);
      arc.setAttribute("stroke-width", 3 + (14 * share) / (ranked[0][1] || 1));
      regions[to].style.fill = "#c2445c";
      const item = byId("ranking").appendChild(document.createElement("li"));
      item.append(regions[to].textContent);
      item.appendChild(document.createElement("b")).append(`${(share / 100).toFixed(1)}%`);
    }
    regions[origin].style.fill = "#1f6fb2";
  };
  regions.forEach((region, index) => region.addEventListener("click", () => ((origin = index), show())));
  byId("moment").addEventListener("change", show);
  show();
}

for (const [model, { slots, leaders }] of Object.entries(data.functions ?? {})) {
  const slider = byId(`slot-${model}`);
  const show = () => {
    byId(`when-${model}`).textContent = slots[slider.value];
    [...byId(`functions-${model}`).children].forEach((region, index) =>
      region.setAttribute("fill", data.palette[leaders[slider.value][index]]),
    );
  };
  slider.addEventListener("input", show);
  show();
}
