// Every answer is in the page already, so that this script never turns text into markup.
const picker = document.getElementById("prompt");

function showAnswers() {
  for (const sample of document.querySelectorAll("[data-prompt]")) {
    sample.hidden = sample.dataset.prompt !== picker.value;
  }
}

picker.addEventListener("input", showAnswers);
showAnswers();
