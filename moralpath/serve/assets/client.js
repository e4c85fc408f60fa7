// The server's routes. Paths are relative, so that the page works behind a proxy's prefix.
let apiKey = "";

export function useKey(key) {
  apiKey = key;
}

async function send(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  throw Object.assign(new Error(refusal?.error?.message ?? response.statusText), { status: response.status });
}

export async function call(path, body) {
  return (await send(path, body)).json();
}

// Yields the choice of each chunk.
export async function* chat(request, signal) {
  const response = await send("v1/chat/completions", { ...request, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (unread + part.value).split("\n\n");
    unread = events.pop();
    for (const event of events.map((text) => text.slice("data: ".length))) {
      if (event === "[DONE]") return;
      const chunk = JSON.parse(event);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk.choices[0];
    }
  }
  throw new Error("The server went away.");
}
