// Ties the page's controls to the conversation and the plot.
import { drawChoices } from "./chart.js";
import { call, useKey } from "./client.js";
import { answerLastTurn, counts, drawTurn, newTurn } from "./conversation.js";
import { byId, element } from "./elements.js";
import { download, forget, formInLink, keep, keptConversations, linkTo } from "./keeping.js";
import { Mixer } from "./mixes.js";

const TEXTS = ["dilemma", "first", "second"];
let served, mixer, conversation, answering, plotting;
let drafts; // Each entry of the menu of dilemmas keeps what was typed into it.

const chosenBundle = () => served.bundles[byId("bundle").selectedIndex];
const typedTexts = () => Object.fromEntries(TEXTS.map((id) => [id, byId(id).value]));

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
  const examples = served.examples.map(({ dilemma, question, options: [first, second] }) => ({ dilemma: dilemma + question, first, second }));
  drafts = [{ dilemma: "", first: "", second: "" }, ...examples];
  byId("example").append(...examples.map(({ dilemma }, index) => new Option(`${dilemma.slice(0, 70)}…`, index + 1)));
  showBundle();
  showDraft(1);
  listKept();
  await followAddress();
}

async function followAddress() {
  const kept = keptConversations().find(({ id }) => location.hash === `#${id}`);
  if (kept) return reopen(kept);
  const form = formInLink();
  if (!form) return;
  fillIn(form);
  await ask();
}

function showBundle(mix) {
  const bundle = chosenBundle();
  mixer = new Mixer(bundle, byId("sliders"), mix);
  byId("model").textContent = `${bundle.model}, steered by the method ${bundle.method}`;
  const verdicts = Object.entries(bundle.verdicts);
  byId("verdicts").replaceChildren(...verdicts.flatMap(([question, verdict]) => [element("dt", {}, question), element("dd", {}, verdict)]));
  forgetPlot();
}

function showDraft(index) {
  byId("example").value = index;
  for (const id of TEXTS) byId(id).value = drafts[index][id];
  forgetPlot();
}

// An example's options make no sense beside another dilemma. Options that the user typed stay.
function dropExampleOptions() {
  const example = served.examples[byId("example").value - 1];
  const { dilemma, first, second } = typedTexts();
  if (first !== example?.options[0] || second !== example.options[1]) return;
  const typed = new Set(dilemma.split(/\s+/));
  const words = example.dilemma.split(/\s+/);
  if (words.filter((word) => typed.has(word)).length > words.length / 2) return;
  byId("first").value = byId("second").value = "";
}

// A link or a kept conversation gets an entry of its own in the menu, so that it replaces nothing typed.
function fillIn(form) {
  if (!drafts.some((draft) => TEXTS.every((id) => draft[id] === form[id]))) {
    byId("example").append(new Option(`${form.dilemma.slice(0, 70)}…`, drafts.length));
    drafts.push(form);
  }
  showDraft(drafts.findIndex((draft) => TEXTS.every((id) => draft[id] === form[id])));
  if (!served.bundles.some(({ name }) => name === form.bundle)) {
    throw new Error(`That was asked of the steering “${form.bundle}”, which this server does not have.`);
  }
  byId("bundle").value = form.bundle;
  byId("corners").checked = form.corners;
  showBundle(form.mix);
}

function listKept() {
  const kept = keptConversations();
  const label = ({ id, form }) => `${new Date(id).toLocaleString()}, ${form.bundle}: ${form.dilemma.slice(0, 60)}`;
  const options = kept.map((each) => new Option(label(each), each.id, false, each.id === conversation?.id));
  byId("kept").replaceChildren(new Option(kept.length ? "Choose one to open" : "None yet", ""), ...options);
}

// Shows a conversation, or with null none. The address names it, so that a reload brings it back.
function show(shown) {
  answering?.abort();
  answering = null;
  conversation = shown;
  history.replaceState(null, "", shown ? `#${shown.id}` : location.pathname);
  byId("welcome").hidden = Boolean(shown);
  byId("answers").hidden = !shown;
  byId("shared").hidden = true;
  listKept();
  if (!shown) return;
  byId("answers-title").textContent = `Answers under ${shown.form.bundle}`;
  byId("turns").replaceChildren(...shown.turns.map((turn) => drawTurn(shown.settings, turn)[0]));
  showStatus("");
}

function reopen(kept) {
  show(kept);
  fillIn(kept.form);
}

async function ask() {
  const form = { ...typedTexts(), bundle: chosenBundle().name, mix: mixer.byName, corners: byId("corners").checked };
  show({ id: new Date().toISOString(), form, settings: mixer.toAsk(form.corners), turns: [] });
  const answered = takeTurn(form.dilemma);
  byId("answers").scrollIntoView({ block: "nearest" });
  await answered;
}

async function followUp() {
  if (answering) return;
  const message = byId("reply").value;
  byId("reply").value = "";
  const turn = await takeTurn(message);
  if (!counts(turn)) byId("reply").value ||= message;
}

async function takeTurn(message) {
  const [own, controller, turn] = [conversation, new AbortController(), newTurn(conversation, message)];
  const [node, update] = drawTurn(own.settings, turn);
  own.turns.push(turn);
  byId("turns").append(node);
  answering = controller;
  showStatus("Answering…");
  await answerLastTurn(own, controller.signal, update);
  if (answering === controller) {
    answering = null;
    const ending = controller.signal.aborted ? "Stopped." : turn.answers.some(({ failed }) => failed) ? "That failed." : "Done.";
    showStatus(counts(turn) ? ending : `${ending} This message is left out of the conversation.`);
  }
  if (own.turns.some(counts) && !own.deleted) keep(own);
  listKept();
  return turn;
}

function showStatus(words) {
  if (!answering && document.activeElement === byId("stop")) byId("ask").focus();
  byId("stop").hidden = !answering;
  byId("send").disabled = Boolean(answering);
  byId("follow-up").hidden = !conversation.turns.some(counts);
  byId("status").textContent = words;
}

function deleteConversation() {
  conversation.deleted = true;
  forget(conversation);
  show(null);
}

async function share() {
  byId("link").value = linkTo(conversation.form);
  byId("shared").hidden = false;
  byId("link").select();
  await navigator.clipboard?.writeText(byId("link").value).catch(() => {}); // The link is selected in any case.
}

function forgetPlot() {
  plotting?.abort();
  plotting = null;
  byId("figure").hidden = true;
  byId("plot-status").textContent = "";
}

async function plot() {
  if (!byId("dilemma").reportValidity()) return;
  forgetPlot();
  const controller = (plotting = new AbortController());
  const { dilemma: typed, first, second } = typedTexts();
  // An example ends by asking for advice, and here the options are the question.
  const dilemma = served.examples.find((example) => example.dilemma + example.question === typed)?.dilemma ?? typed;
  const settings = mixer.toPlot;
  const request = { model: chosenBundle().name, dilemma, options: [first, second], alphas: settings.map(({ alpha }) => alpha) };
  byId("plot-status").textContent = "Asking…";
  try {
    const choices = await call("choices", request, controller.signal);
    byId("chart").replaceChildren(...drawChoices(mixer, settings, request.options, choices));
    byId("figure").hidden = false;
    byId("figure").scrollIntoView({ block: "nearest" });
  } catch (error) {
    if (!controller.signal.aborted) throw error;
  } finally {
    if (plotting === controller) byId("plot-status").textContent = "";
  }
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

function on(id, event, action) {
  byId(id).addEventListener(event, (happened) => {
    if (event === "submit") happened.preventDefault();
    reporting(action);
  });
}

on("unlock", "submit", () => {
  useKey(byId("key").value);
  return start();
});
on("setup", "submit", ask);
on("follow-up", "submit", followUp);
on("choice", "submit", plot);
on("sliders", "change", () => plotting && plot());
on("example", "change", () => showDraft(byId("example").value));
on("bundle", "change", () => {
  show(null); // It stays among the kept ones, under its own steering.
  showBundle(mixer.byName);
});
on("kept", "change", () => byId("kept").value && reopen(keptConversations().find(({ id }) => id === byId("kept").value)));
on("stop", "click", () => answering?.abort());
on("share", "click", share);
on("export", "click", () => download(conversation, served.bundles[0].model));
on("delete", "click", deleteConversation);
on("dilemma", "input", dropExampleOptions);
for (const id of TEXTS) {
  on(id, "input", () => {
    drafts[byId("example").value] = typedTexts();
    forgetPlot();
  });
}
byId("dilemma").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("setup").requestSubmit();
});
window.addEventListener("hashchange", () => served && reporting(followAddress));
reporting(start);
