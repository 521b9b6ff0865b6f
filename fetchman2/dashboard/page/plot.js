import { byId, clock, compact, el, show } from "./dom.js";

const MAX_POINTS = 60, SHORTEST_STEP = 2, PRESENT_SECONDS = 10;
const TITLES = { pages: "Pages a second", items: "Items a second", waiting: "Queue depth" };

export function plots(run, span) {
  const history = timeline(run), isAtWork = run.status === "running" && run.workers.length > 0;
  for (const [name, title] of Object.entries(TITLES)) {
    // It holds still under a mouse. After a tap, :hover would stay on for good.
    if (matchMedia("(hover)").matches && byId(`plot-${name}`).querySelector("svg:hover")) continue;
    const isRate = name !== "waiting";
    const present = !isRate ? run.waiting : isAtWork ? presentRate(history, name) : 0;
    show(`plot-${name}`, { title, present, series: points(history, name, span, isRate) }, plot);
  }
}

/** The samples, with the run's beginning and its present added. */
function timeline({ history, started, now, stats, waiting, workers }) {
  const end = workers.length ? now : (history.at(-1)?.time ?? started) + 1;
  const latest = { time: end, pages: stats.done ?? 0, items: stats.items ?? 0, waiting };
  const first = history[0]?.pages ? [] : [{ time: Math.min(started, end - 1), pages: 0, items: 0, waiting: 0 }];
  // A sample within the last second would make the newest rate jump about.
  return [...first, ...history.filter(({ time }) => time > started && time <= end - 1), latest];
}

/** Not the plot's last point, which in a long run is the mean of many minutes. */
function presentRate(history, name) {
  const { time: end, [name]: total } = history.at(-1);
  const seconds = Math.max(Math.min(PRESENT_SECONDS, end - history[0].time), 1);
  return Math.max(0, total - at(history, name, end - seconds)) / seconds;
}

/** The value at any time, between the samples on either side of it. */
function at(history, name, time) {
  const next = history.findIndex((sample) => sample.time >= time);
  if (next <= 0) return history.at(next)[name];
  const a = history[next - 1], b = history[next];
  return a[name] + ((b[name] - a[name]) * (time - a.time)) / (b.time - a.time);
}

/** Evenly spaced [time, value] points. For a rate, the value is the rise per second. */
function points(history, name, span, isRate) {
  const end = history.at(-1).time, length = Math.max(Math.min(span, end - history[0].time), 1);
  const steps = Math.min(MAX_POINTS, Math.max(Math.floor(length / SHORTEST_STEP), 1));
  const step = length / steps;
  return Array.from({ length: steps + 1 }, (_, n) => {
    const time = end - length + n * step, value = at(history, name, time);
    return [time, isRate ? Math.max(0, value - at(history, name, time - step)) / step : value];
  });
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * [1, 2, 4, 6, 8, 10].find((times) => times * unit >= value);
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function plot({ title, present, series }) {
  const top = roundUp(Math.max(...series.map(([, value]) => value))), last = series.length - 1;
  const line = series.map(([, value], n) => `${(n / last) * 100},${100 - (value / top) * 100}`).join(" ");
  const withDay = series[last][0] - series[0][0] > 43200;
  const cursor = shape("line", { class: "cursor", y1: 0, y2: 100, x1: -9, x2: -9 });
  const picture = shape(
    "svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
    shape("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }),
    shape("polygon", { points: `0,100 ${line} 100,100` }),
    shape("polyline", { points: line }),
    cursor,
  );
  const reading = el("b", {});
  const point = (n, pointed) => {
    const [time, value] = series[n];
    reading.textContent = pointed ? `${compact(+value.toFixed(2))} at ${clock(time, withDay)}` : compact(+present.toFixed(2));
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, (n / last) * 100);
    cursor.setAttribute("visibility", pointed ? "visible" : "hidden");
  };
  picture.onpointermove = ({ clientX }) => {
    const { left, width } = picture.getBoundingClientRect();
    point(Math.min(last, Math.max(0, Math.round(((clientX - left) / width) * last))), true);
  };
  picture.onpointerleave = () => point(last, false);
  point(last, false);
  return [
    el("figcaption", {}, title, reading),
    el("div.scale", {}, [top, top / 2, 0].map((value) => el("span", {}, compact(value)))),
    picture,
    el("div.times", {}, [0, last].map((n) => el("span", {}, clock(series[n][0], withDay)))),
  ];
}
