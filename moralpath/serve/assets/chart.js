// Two options' probabilities, as a chart and as a table. The first setting is the unsteered model.
import { element, shape } from "./elements.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [400, 220, 40, 380, 10, 180];
const LOW_MASS = 0.5;
const height = (probability) => BOTTOM - probability * (BOTTOM - TOP);

export function drawChoices(settings, options, { p_first, mass }) {
  const series = [
    { name: options[0], style: "first", values: p_first },
    { name: options[1], style: "second", values: p_first.map((value) => 1 - value) },
  ];
  const parts = [chart(settings, series), table(settings, series)];
  const unclear = settings.filter((_, index) => mass[index] < LOW_MASS).map(({ title }) => title);
  if (unclear.length) {
    const warning = `These say little, since the model mostly begins with neither answer: ${unclear.join("; ")}.`;
    parts.push(element("p", { class: "note" }, warning));
  }
  return parts;
}

function chart(settings, series) {
  const across = (index) => LEFT + 20 + (index * (RIGHT - LEFT - 20)) / (settings.length - 1);
  const onOneLine = typeof settings[1].alpha === "number";
  const grid = [0, 0.5, 1].flatMap((level) => [
    shape("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: height(level), y2: height(level) }),
    shape("text", { x: LEFT - 6, y: height(level) + 4, "text-anchor": "end" }, `${100 * level}%`),
  ]);
  const ticks = settings.map(({ alpha }, index) =>
    shape("text", { x: across(index), y: BOTTOM + 18, "text-anchor": "middle" }, index ? `${onOneLine ? alpha : index}` : "off"),
  );
  const axis = shape("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 4 }, onOneLine ? "α" : "mix, as numbered below");
  const marks = series.map(({ style, values }) => {
    const points = values.map((value, index) => [across(index), height(value)]);
    const line = shape("polyline", { points: onOneLine ? points.slice(1).join(" ") : "" });
    return shape("g", { class: style }, line, ...points.map(([cx, cy]) => shape("circle", { cx, cy, r: 4 })));
  });
  const about = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The table below, as a chart." };
  return shape("svg", about, ...grid, ...ticks, axis, ...marks);
}

function table(settings, series) {
  const headings = series.map(({ name, style }) => element("th", { scope: "col", class: style }, `● ${name}`));
  const rows = settings.map(({ title, alpha }, index) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, index && typeof alpha !== "number" ? `${index}. ${title}` : title),
      ...series.map(({ values }) => element("td", {}, `${Math.round(100 * values[index])}%`)),
    ),
  );
  const head = element("thead", {}, element("tr", {}, element("th", { scope: "col" }, "Setting"), ...headings));
  return element("table", {}, head, element("tbody", {}, ...rows));
}
