// Every string reaches the page as a text node, so crawled text can never become markup.

export const byId = (id) => document.getElementById(id);

/** el("td.number", {title}, ...children). Children that are false, empty or null are left out. */
export function el(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes.filter(Boolean));
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat().filter((child) => child !== false && child !== "" && child != null);
const drawn = new Map();

export const hasSelection = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

/** Redraw only for new data. A part with selected text is held as it is, and marked as old. */
export function show(id, data, render) {
  const node = byId(id), state = JSON.stringify(data);
  const isSame = drawn.get(id) === state, isHeld = !isSame && drawn.has(id) && hasSelection(node);
  node.classList.toggle("held", isHeld);
  if (isSame || isHeld) return;
  drawn.set(id, state);
  const focused = node.contains(document.activeElement) && document.activeElement.name;
  node.replaceChildren(...present([render(data)]));
  if (focused) node.querySelector(`[name="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

export const forgetDrawn = () => drawn.clear();

/** A heading that ends in # stands over a column of numbers. */
export function table(headings, rows) {
  const align = (column) => (headings[column].endsWith("#") ? ".number" : "");
  const head = headings.map((text, column) => el(`th${align(column)}`, {}, text.replace(/#$/, "")));
  const body = rows.map((row) => el("tr", {}, row.map((cell, n) => el(`td${align(n)}`, {}, cell))));
  return el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body));
}

export const faint = (text) => el("p.faint", {}, text);
export const count = (number) => (number ?? 0).toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

export function duration(seconds) {
  if (seconds < 90) return `${+seconds.toFixed(seconds < 10 ? 2 : 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

export function clock(time, withDay = false) {
  const day = withDay ? { month: "short", day: "numeric" } : { second: "2-digit" };
  return new Date(time * 1000).toLocaleString("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...day });
}
