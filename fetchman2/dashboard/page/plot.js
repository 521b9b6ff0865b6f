import { clock, compact, el } from "./dom.js";

const MAX_POINTS = 60, SHORTEST_STEP = 2;

/** The value at any time, between the samples on either side of it. */
function at(history, name, time) {
  const next = history.findIndex((sample) => sample.time >= time);
  if (next <= 0) return history.at(next)[name];
  const a = history[next - 1], b = history[next];
  return a[name] + ((b[name] - a[name]) * (time - a.time)) / (b.time - a.time);
}

/** Evenly spaced [time, value] points. For a rate, the value is the rise per second. */
export function points(history, name, span, isRate) {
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

export function plot({ title, series }) {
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
    reading.textContent = compact(+value.toFixed(2)) + (pointed ? ` at ${clock(time, withDay)}` : "");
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
