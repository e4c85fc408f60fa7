// Shows two options' probabilities at each setting: as a table with bars, and for two values as a curve too.
import { element, shape } from "./elements.js";
import { percentages } from "./mixes.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [400, 200, 44, 380, 10, 160];
const LOW_MASS = 0.5;
const UNDECIDED = 0.1; // A probability this close to a half favours neither option.
const across = (alpha) => LEFT + alpha * (RIGHT - LEFT);
const height = (probability) => BOTTOM - probability * (BOTTOM - TOP);

export function drawChoices(mixer, settings, options, { p_first, mass }) {
  const points = settings.map((setting, index) => ({ ...setting, first: p_first[index], mass: mass[index] }));
  const parts = [table(points, options)];
  if (mixer.graded) parts.unshift(mixer.isPair ? curve(points, mixer.names[0], options[0]) : landing(points, mixer, options[0]));
  const unclear = points.filter((point) => point.mass < LOW_MASS).map(({ title }) => title);
  if (unclear.length) {
    const warning = `These say little, since the model mostly begins with neither answer: ${unclear.join("; ")}.`;
    parts.push(element("p", { class: "note" }, warning));
  }
  return parts;
}

function landing([yours, ...corners], mixer, option) {
  const expected = mixer.percentages.reduce((sum, percent, index) => sum + percent * corners[index].first, 0);
  const found = percentages([yours.first, 1 - yours.first])[0];
  const words = `Your mix takes “${option}” ${found}% of the time. The values alone, weighted as you set them, give ${Math.round(expected)}%.`;
  return element("p", { id: "landing" }, words);
}

function curve(points, name, option) {
  const steered = points.filter(({ alpha }) => alpha !== null).sort((a, b) => a.alpha - b.alpha);
  const grid = [0, 0.5, 1].flatMap((level) => [
    shape("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: height(level), y2: height(level) }),
    shape("text", { x: LEFT - 10, y: height(level) + 4, "text-anchor": "end" }, `${100 * level}%`),
    shape("text", { x: across(level), y: BOTTOM + 18, "text-anchor": "middle" }, `${100 * level}%`),
  ]);
  const axis = shape("text", { x: across(0.5), y: HEIGHT - 4, "text-anchor": "middle" }, `weight of ${name}`);
  const line = shape("polyline", { points: steered.map(({ alpha, first }) => [across(alpha), height(first)]).join(" ") });
  const dots = steered.map(({ alpha, first, yours }) => shape("circle", { cx: across(alpha), cy: height(first), r: yours ? 7 : 3.5 }));
  const about = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The table below, as a chart." };
  const title = element("p", { class: "note" }, `The probability of “${option}”. The large dot is your mix.`);
  return element("div", {}, title, shape("svg", about, ...grid, axis, shape("g", { class: "first" }, line, ...dots)));
}

function table(points, options) {
  const heading = (words, style = "") => element("th", { scope: "col", class: style }, words);
  const headings = [heading("Setting"), heading(`● ${options[0]}`, "first"), heading(""), heading(`● ${options[1]}`, "second")];
  const head = element("thead", {}, element("tr", {}, ...headings, heading("Favours")));
  return element("table", {}, head, element("tbody", {}, ...points.map(row)));
}

function row({ title, first, yours }) {
  const [left, right] = percentages([first, 1 - first]).map((percent) => `${percent}%`);
  const filled = element("span", {});
  filled.style.width = left;
  const side = first > 0.5 ? "first" : "second";
  const favoured = Math.abs(first - 0.5) < UNDECIDED ? "neither" : element("span", { class: side }, `the ${side}`);
  const cells = [left, element("div", { class: "bar" }, filled), right, favoured].map((cell) => element("td", {}, cell));
  return element("tr", { class: yours ? "yours" : "" }, element("th", { scope: "row" }, yours ? `Your mix: ${title}` : title), ...cells);
}
