// Every answer is in the page already, so that this script never turns text into markup.
const [promptPicker, methodPicker] = ["prompt", "method"].map((id) => document.getElementById(id));

function showAnswers() {
  for (const sample of document.querySelectorAll("[data-prompt]")) {
    sample.hidden = sample.dataset.prompt !== promptPicker.value;
  }
  for (const answers of document.querySelectorAll("[data-method]")) {
    answers.hidden = !["", answers.dataset.method].includes(methodPicker.value);
  }
}

function tool(tag, label, properties) {
  return Object.assign(document.createElement(tag), { textContent: label }, properties);
}

function csvCell(cell) {
  const text = cell.textContent.replace(/\s+/g, " ").trim().replaceAll("−", "-");
  const isFormula = /^[=+\-@]/.test(text) && !/^[+-]?[\d.]+%?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

for (const table of document.querySelectorAll("table[id]")) {
  const lines = [...table.rows].map((row) => [...row.cells].map(csvCell).join(","));
  // The byte-order mark tells a spreadsheet that the file is UTF-8.
  const href = `data:text/csv;charset=utf-8,${encodeURIComponent(`\ufeff${lines.join("\r\n")}\r\n`)}`;
  const tools = tool("p", "", { className: "tools" });
  tools.append(tool("a", "CSV", { href, download: `${table.id}.csv` }));
  table.parentElement.after(tools);
}

for (const figure of document.querySelectorAll("figure")) {
  const enlarge = tool("button", "Enlarge", { className: "enlarge" });
  enlarge.onclick = () => (enlarge.textContent = figure.classList.toggle("large") ? "Fit" : "Enlarge");
  const download = `${figure.id.replace("figure-", "")}.svg`;
  figure.querySelector(".tools").prepend(enlarge, tool("a", "SVG", { href: figure.querySelector("img").src, download }));
}

if (promptPicker) {
  for (const picker of [promptPicker, methodPicker]) picker.addEventListener("input", showAnswers);
  // After Back, the browser restores the pickers late, and with no event.
  window.addEventListener("pageshow", () => setTimeout(showAnswers));
  showAnswers();
}
