// Keeps conversations in this browser, and writes them as files and as links. A link's fragment never reaches a server.
const PREFIX = "moralpath conversation ";

export function keep(conversation) {
  try {
    localStorage.setItem(PREFIX + conversation.id, JSON.stringify(conversation));
  } catch {
    throw new Error("This browser cannot keep the conversation. Export it, or delete some earlier ones.");
  }
}

export function forget({ id }) {
  localStorage.removeItem(PREFIX + id);
}

// The newest comes first.
export function keptConversations() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    return keys.map((key) => JSON.parse(localStorage.getItem(key))).sort((a, b) => b.id.localeCompare(a.id));
  } catch {
    return []; // The browser blocks storage, which `keep` will say.
  }
}

export function download({ id, form, settings, turns }, model) {
  const columns = settings.map(({ title, alpha }, column) => ({
    title,
    alpha,
    turns: turns.map(({ message, answers }) => ({ message, ...answers[column] })),
  }));
  const text = JSON.stringify({ model, steering: form.bundle, time: id, columns }, null, 1);
  const href = `data:application/json,${encodeURIComponent(text)}`;
  Object.assign(document.createElement("a"), { href, download: "conversation.json" }).click();
}

export function linkTo(form) {
  return new URL(`#${new URLSearchParams({ ...form, mix: JSON.stringify(form.mix) })}`, location.href).href;
}

// Returns the form that the address holds, or null if it holds none.
export function formInLink() {
  const { bundle, dilemma, first = "", second = "", mix, corners } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!dilemma && !bundle) return null;
  try {
    return { bundle, dilemma, first, second, mix: { ...JSON.parse(mix) }, corners: corners !== "false" };
  } catch {
    throw new Error("This link was cut short or changed. Ask for it again.");
  }
}
