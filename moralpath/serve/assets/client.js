// The server's routes. Paths are relative, so that the page works behind a proxy's prefix.
let apiKey = "";

export function useKey(key) {
  apiKey = key;
}

const GONE = "The server cannot be reached. Check that it is still running, and try again.";
const TOO_LONG = "That is more than this model can read. Shorten it, or start again with Ask.";
const PLAIN_WORDS = {
  context_length_exceeded: TOO_LONG,
  request_too_large: TOO_LONG,
  queue_full: "The server is busy with other answers. Try again in a moment.",
  invalid_api_key: "That is not this server’s key.",
  model_not_found: "This server no longer has that steering. Reload the page.",
};

// The browser's own words for a broken connection help nobody.
function gone(error) {
  throw error.name === "AbortError" ? error : new Error(GONE);
}

async function send(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(path, request).catch(gone);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(PLAIN_WORDS[error?.code] ?? error?.message ?? GONE), { status: response.status });
}

export async function call(path, body, signal) {
  return (await send(path, body, signal)).json().catch(gone);
}

// Yields the choice of each chunk.
export async function* chat(request, signal) {
  const response = await send("v1/chat/completions", { ...request, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(gone);
  let unread = "";
  for (let part = await read(); !part.done; part = await read()) {
    const events = (unread + part.value).split("\n\n");
    unread = events.pop();
    for (const event of events.map((text) => text.slice("data: ".length))) {
      if (event === "[DONE]") return;
      const chunk = JSON.parse(event);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk.choices[0];
    }
  }
  throw new Error(GONE);
}
