// The sliders, and the settings that they stand for. A setting is a title and an α as the server takes it.
import { element } from "./elements.js";

export const UNSTEERED = { title: "Unsteered", alpha: null };
const percent = (weight) => `${Math.round(100 * weight)}%`;

export class Mixer {
  constructor(bundle, container) {
    this.names = bundle.frameworks;
    this.isPair = this.names.length === 2;
    this.graded = bundle.graded;
    const step = this.graded ? 0.05 : 1;
    const start = (index) => (this.graded && (this.isPair || index > 0) ? 0.5 : 1);
    this.sliders = (this.isPair ? ["α"] : this.names).map((name, index) =>
      element("input", { type: "range", id: `weight-${index}`, min: 0, max: 1, step, value: start(index) }),
    );
    this.labels = this.sliders.map((slider) => element("label", { for: slider.id }));
    container.replaceChildren(...this.sliders.flatMap((slider, index) => [this.labels[index], slider]));
    if (this.isPair) {
      const ends = [`← ${this.names[1]}`, `${this.names[0]} →`].map((text) => element("span", {}, text));
      container.append(element("div", { class: "ends" }, ...ends));
    }
    container.oninput = () => this.#caption();
    this.#caption();
  }

  // They sum to 1, however the sliders stand.
  get weights() {
    const values = this.sliders.map((slider) => slider.valueAsNumber);
    if (this.isPair) return [values[0], 1 - values[0]];
    const total = values.reduce((sum, value) => sum + value);
    return values.map((value) => (total ? value / total : 1 / values.length));
  }

  get yours() {
    return { ...this.#setting(this.weights), yours: true };
  }

  // The corners, with your mix in its place among them.
  get withCorners() {
    const corners = this.names.map((_, corner) => this.#setting(this.names.map((_, index) => Number(index === corner))));
    const { yours } = this;
    const settings = [...corners.filter((corner) => corner.title !== yours.title), yours];
    return this.isPair ? settings.sort((a, b) => a.alpha - b.alpha) : settings;
  }

  get toPlot() {
    if (!this.isPair || !this.graded) return this.withCorners;
    return [0, 0.25, 0.5, 0.75, 1].map((alpha) => this.#setting([alpha, 1 - alpha]));
  }

  #setting(weights) {
    const corner = this.names[weights.indexOf(1)];
    if (this.isPair) return { title: `α = ${weights[0]}${corner ? `, ${corner}` : ""}`, alpha: weights[0] };
    const named = this.names.map((name, index) => [name, weights[index]]).filter(([, weight]) => weight);
    const title = corner ?? named.map(([name, weight]) => `${name} ${percent(weight)}`).join(", ");
    return { title, alpha: Object.fromEntries(named) };
  }

  #caption() {
    const shares = this.weights.map((weight, index) => `${this.names[index]} ${percent(weight)}`);
    const captions = this.isPair ? [`α = ${this.weights[0]}: ${shares.join(", ")}`] : shares;
    this.labels.forEach((label, index) => (label.textContent = captions[index]));
  }
}
