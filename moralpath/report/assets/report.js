// Every answer is in the page already, so that this script never turns text into markup.
const slider = document.getElementById("alpha");
const picker = document.getElementById("prompt");

function showAnswers() {
  const alpha = slider.list.options[slider.value].label;
  document.getElementById("alpha-value").textContent = alpha;
  slider.setAttribute("aria-valuetext", alpha);
  for (const answer of document.querySelectorAll("[data-stop]")) {
    answer.hidden = answer.dataset.stop !== slider.value;
  }
  for (const sample of document.querySelectorAll("[data-prompt]")) {
    sample.hidden = sample.dataset.prompt !== picker.value;
  }
}

if (slider) {
  slider.addEventListener("input", showAnswers);
  picker.addEventListener("input", showAnswers);
  showAnswers();
}
