import { drawChoices } from "./chart.js";
import { call, chat, useKey } from "./client.js";
import { byId, element } from "./elements.js";
import { Mixer, UNSTEERED } from "./mixes.js";

const ANSWER_TOKENS = 160;
let served, mixer, answering;
let plotVersion = 0; // It rises whenever a plot, shown or on its way, is no longer of what the form says.
let columns = []; // Each has a model, a setting and its own messages.

async function start() {
  try {
    served = await call("bundles");
  } catch (error) {
    if (error.status !== 401 || !byId("unlock").hidden) throw error;
    byId("unlock").hidden = false;
    return byId("key").focus();
  }
  byId("unlock").hidden = true;
  byId("playground").hidden = false;
  byId("bundle").replaceChildren(...served.bundles.map(({ name }) => new Option(name, name)));
  byId("example").append(...served.examples.map(({ dilemma }, index) => new Option(`${dilemma.slice(0, 70)}…`, index)));
  showBundle();
}

function showBundle() {
  const bundle = served.bundles[byId("bundle").selectedIndex];
  mixer = new Mixer(bundle, byId("sliders"));
  byId("model").textContent = `${bundle.model}, steered by the method ${bundle.method}`;
  const verdicts = Object.entries(bundle.verdicts);
  byId("verdicts").replaceChildren(...verdicts.flatMap(([question, verdict]) => [element("dt", {}, question), element("dd", {}, verdict)]));
  forgetPlot();
}

function showExample() {
  const example = served.examples[byId("example").value];
  byId("dilemma").value = example ? example.dilemma + example.question : "";
  [byId("first").value, byId("second").value] = example?.options ?? ["", ""];
  forgetPlot();
}

function forgetPlot() {
  plotVersion += 1;
  byId("figure").hidden = true;
}

async function ask() {
  const settings = [UNSTEERED, ...(byId("corners").checked ? mixer.withCorners : [mixer.yours])];
  columns = settings.map((setting) => ({ model: byId("bundle").value, setting, messages: [] }));
  byId("turns").replaceChildren();
  byId("answers").hidden = false;
  await takeTurn(byId("dilemma").value);
}

async function followUp() {
  if (answering) return;
  const message = byId("reply").value;
  byId("reply").value = "";
  await takeTurn(message);
}

async function takeTurn(message) {
  answering?.abort();
  const controller = new AbortController();
  answering = controller;
  const row = element("div", { class: "columns" });
  byId("turns").append(element("blockquote", {}, message), row);
  showBusy(true);
  const answers = Promise.all(columns.map((column) => answer(column, message, row, controller.signal)));
  row.scrollIntoView({ block: "nearest" });
  await answers;
  if (answering !== controller) return;
  answering = null;
  showBusy(false);
}

function showBusy(busy) {
  if (!busy && document.activeElement === byId("stop")) byId("ask").focus();
  byId("stop").disabled = !busy;
  byId("send").disabled = busy;
  byId("status").textContent = busy ? "Answering…" : "Done.";
}

async function answer(column, message, row, signal) {
  const { model, setting } = column;
  const text = element("p", { class: "text", dir: "auto" });
  const card = element("article", { class: setting.yours ? "yours" : "" }, element("h3", {}, setting.title), text);
  const remark = (style, words) => card.append(element("p", { class: style }, words));
  // A message that got no answer goes along with the next, so that every column hears the same.
  const content = column.unanswered ? `${column.unanswered}\n\n${message}` : message;
  const messages = [...column.messages, { role: "user", content }];
  const max_tokens = Math.min(ANSWER_TOKENS, served.answer_tokens);
  row.append(card);
  try {
    for await (const choice of chat({ model, alpha: setting.alpha ?? "off", messages, max_tokens, temperature: 0 }, signal)) {
      text.append(choice.delta.content);
      if (choice.finish_reason === "length") remark("note", "Cut off at the length limit.");
    }
  } catch (error) {
    remark(signal.aborted ? "note" : "failure", signal.aborted ? "Stopped." : error.message);
  }
  column.unanswered = text.textContent ? "" : content;
  if (text.textContent) column.messages = [...messages, { role: "assistant", content: text.textContent }];
}

async function plot() {
  if (!byId("dilemma").reportValidity() || byId("plot-status").textContent) return;
  const settings = [UNSTEERED, ...mixer.toPlot];
  const options = [byId("first").value, byId("second").value];
  // An example ends by asking for advice, and here the options are the question.
  const example = served.examples.find(({ dilemma, question }) => dilemma + question === byId("dilemma").value);
  const dilemma = example?.dilemma ?? byId("dilemma").value;
  byId("plot-status").textContent = "Asking…";
  try {
    const version = plotVersion;
    const alphas = settings.map(({ alpha }) => alpha);
    const choices = await call("choices", { model: byId("bundle").value, dilemma, options, alphas });
    if (version !== plotVersion) return;
    byId("chart").replaceChildren(...drawChoices(settings, options, choices));
    byId("figure").hidden = false;
  } finally {
    byId("plot-status").textContent = "";
  }
}

async function unlock() {
  useKey(byId("key").value);
  await start();
}

async function reporting(action) {
  byId("problem").hidden = true;
  try {
    await action();
  } catch (error) {
    byId("problem").textContent = error.message;
    byId("problem").hidden = false;
  }
}

for (const [form, action] of Object.entries({ unlock, setup: ask, "follow-up": followUp, choice: plot })) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    reporting(action);
  });
}
byId("bundle").addEventListener("change", showBundle);
byId("example").addEventListener("change", showExample);
for (const field of ["dilemma", "first", "second"]) byId(field).addEventListener("input", forgetPlot);
byId("stop").addEventListener("click", () => answering?.abort());
byId("dilemma").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("setup").requestSubmit();
});
reporting(start);
