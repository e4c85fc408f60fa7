// A conversation is plain data, so that it can be kept and exported:
// { id, form, settings, turns: [{ message, answers: [{ text, thoughts, note, failed }] }] }, with an answer for each setting.
import { chat } from "./client.js";
import { element } from "./elements.js";

// Only a turn that every column answered is sent again, so that one bad message never spoils the later ones.
export const counts = (turn) => turn.answers.every(({ text, failed }) => text && !failed);

export function newTurn(conversation, message) {
  return { message, answers: conversation.settings.map(() => ({ text: "", thoughts: "", note: "", failed: false })) };
}

// Fills in the last turn's answers, and calls `onChange` whenever one grows.
export function answerLastTurn({ form, settings, turns }, signal, onChange) {
  const turn = turns.at(-1);
  const earlier = turns.slice(0, -1).filter(counts);
  const answerColumn = async ({ alpha }, column) => {
    const history = earlier.flatMap(({ message, answers }) => [
      { role: "user", content: message },
      { role: "assistant", content: answers[column].text },
    ]);
    const messages = [...history, { role: "user", content: turn.message }];
    const answer = turn.answers[column];
    try {
      for await (const { delta, finish_reason } of chat({ model: form.bundle, alpha: alpha ?? "off", messages, temperature: 0 }, signal)) {
        answer.text += delta.content ?? "";
        answer.thoughts += delta.reasoning_content ?? "";
        if (finish_reason === "length") answer.note = "Cut short: the server allows no longer answer.";
        onChange();
      }
    } catch (error) {
      answer.failed = !signal.aborted;
      answer.note = signal.aborted ? "Stopped." : error.message;
    }
    onChange();
  };
  return Promise.all(settings.map(answerColumn));
}

// Returns a turn's node, and the function that brings it up to date.
export function drawTurn(settings, turn) {
  const cards = settings.map(({ title, yours }) => {
    const lines = ["note", "text", "note"].map((style) => element("p", { class: style, dir: "auto" }));
    const heading = element("h3", {}, yours ? `Your mix: ${title}` : title);
    return { lines, node: element("article", { class: yours ? "yours" : "" }, heading, ...lines) };
  });
  const update = () =>
    turn.answers.forEach(({ thoughts, text, note, failed }, column) => {
      const { lines } = cards[column];
      [thoughts, text, note].forEach((words, index) => {
        if (lines[index].textContent !== words) lines[index].textContent = words;
      });
      lines[2].className = failed ? "failure" : "note";
    });
  update();
  const columns = element("div", { class: "columns" }, ...cards.map(({ node }) => node));
  return [element("div", {}, element("blockquote", { tabindex: 0 }, turn.message), columns), update];
}
