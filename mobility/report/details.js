// Finding a place by name, and the panel that describes the chosen one.
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const placeButton = (place, act) => element("button", { className: "link", onclick: () => act(place) }, places.names[place]);
let searched;

function matches(query) {
  searched ??= places.names.map((name, place) => folded(`${name} ${places.ids[place] ?? ""}`));
  const wanted = folded(query.trim());
  const found = [...searched.keys()].filter((place) => wanted.split(/\s+/).every((word) => searched[place].includes(word)));
  const exact = (place) => [places.names[place], places.ids[place] ?? ""].some((text) => folded(text) === wanted);
  return [...found.filter(exact), ...found.filter((place) => !exact(place))].slice(0, 8);
}

function searchBox(act) {
  const label = `Find a ${places.noun}`;
  const input = element("input", { type: "search", placeholder: label, ariaLabel: label, autocomplete: "off" });
  const results = element("div", { className: "results", ariaLive: "polite" });
  const take = (place) => {
    input.value = "";
    input.focus();
    results.replaceChildren();
    act(place);
  };
  input.oninput = () => {
    const found = input.value.trim() ? matches(input.value).map((place) => placeButton(place, take)) : null;
    results.replaceChildren(...(found?.length === 0 ? [element("p", {}, "Nothing has that name.")] : (found ?? [])));
  };
  const onkeydown = (event) => {
    const stops = [input, ...results.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) stops[stops.indexOf(event.target) + step]?.focus();
    else if (event.key === "Enter" && event.target === input) stops[1]?.click();
    else return;
    event.preventDefault();
  };
  return element("div", { className: "search", onkeydown }, input, results);
}

class Details {
  constructor(holder, owner) {
    this.owner = owner;
    this.heading = element("h4", { tabIndex: -1, ariaLive: "polite" });
    this.facts = element("div", { className: "facts" });
    this.clear = element("button", { onclick: () => this.go(null) }, "Clear");
    this.parts = (owner.map.details ?? []).flatMap((key) => places.details[key] ?? []).map((detail) => {
      const body = element("div", {});
      const chart = detail.kind === "chart" && new Chart(body, detail.chart, detail.title);
      return { detail, body, chart, section: element("section", { hidden: true }, element("h5", {}, detail.title), body) };
    });
    const sections = this.parts.map(({ section }) => section);
    holder.append(element("aside", {}, element("div", { className: "heading" }, this.heading, this.clear), this.facts, ...sections));
  }

  go(place) {
    choose(place);
    if (place !== null) this.owner.approach(place);
    this.heading.focus({ preventScroll: true });
  }

  // Returns the destinations that the map should draw.
  update() {
    const { chosen } = this.owner;
    this.clear.hidden = state.chosen === null;
    this.parts.forEach(({ section }) => (section.hidden = chosen === null));
    if (chosen === null) {
      const busiest = [...places.names.keys()].slice(0, 10).map((place) => this.item(place));
      this.heading.textContent = `Choose a ${places.noun}`;
      this.facts.replaceChildren("On the map, by name, or from the busiest:", element("ol", {}, ...busiest));
      return [];
    }
    this.heading.textContent = places.names[chosen];
    const id = places.ids.length ? [[`Id ${places.ids[chosen]}`]] : [];
    this.facts.replaceChildren(...[...this.owner.facts(chosen), ...id].map((line) => element("div", {}, ...line)));
    return this.parts.map((part) => this[part.detail.kind](part, chosen)).find(Array.isArray) ?? [];
  }

  item(place, value) {
    return element("li", {}, element("div", {}, placeButton(place, (to) => this.go(to)), value && element("b", {}, value)));
  }

  chart(part, chosen) {
    part.shown ??= part.chart.show();
    part.chart.update(part.detail.rows[chosen].map((values) => values.map((value) => (value < 0 ? null : value))));
  }

  ranking({ detail, body }, chosen) {
    const flat = (detail.views[this.owner.view] ?? detail.views[0])[chosen];
    const ranked = flat.flatMap((to, at) => {
      if (at % 2) return [];
      const value = detail.percent ? percent(flat[at + 1] / 10000) : plain(flat[at + 1]);
      const text = `${places.names[chosen]} → ${places.names[to]}: ${value}${detail.percent ? "" : " trips"}`;
      return { to, value, text, weight: flat[at + 1] / (flat[1] || 1) };
    });
    const items = ranked.map(({ to, value }) => this.item(to, value));
    body.replaceChildren(items.length ? element("ol", { className: "ranking" }, ...items) : detail.empty);
    return ranked;
  }

  shares({ detail, body }, chosen) {
    const shares = detail.rows[chosen].map((share, at) => ({ ...detail.legend[at], share })).filter(({ share }) => share);
    shares.sort((one, other) => other.share - one.share);
    const bar = shares.map(({ colour, share }) => element("i", { style: `background:${colour};flex:${share}` }));
    const named = shares.slice(0, 4).map(({ colour, label, share }) => ({ colour, label: `${share}% ${label}` }));
    body.replaceChildren(...(shares.length ? [element("div", { className: "mix" }, ...bar), legend(named)] : [detail.empty]));
  }
}
