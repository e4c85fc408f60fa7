// The sliders, and the settings that they stand for. A setting is a title and an α as the server takes it.
import { element } from "./elements.js";

export const UNSTEERED = { title: "Unsteered", alpha: null };

// Returns whole percentages that sum to 100. Those that lose most in rounding down get what is left.
export function percentages(values) {
  const total = values.reduce((sum, value) => sum + value);
  const exact = values.map((value) => (total ? (100 * value) / total : 100 / values.length));
  const whole = exact.map((value) => Math.floor(value + 1e-9));
  const byLoss = [...exact.keys()].sort((a, b) => exact[b] - whole[b] - (exact[a] - whole[a]));
  const left = 100 - whole.reduce((sum, value) => sum + value);
  for (const index of byLoss.slice(0, left)) whole[index] += 1;
  return whole;
}

export class Mixer {
  // `wanted` gives weights by name. It is followed if it has any of this bundle's names.
  constructor(bundle, container, wanted = {}) {
    this.names = bundle.frameworks;
    this.isPair = this.names.length === 2;
    this.graded = bundle.graded;
    const given = this.names.map((name) => Math.max(Number(wanted[name]) || 0, 0));
    const usual = this.isPair ? [0.7, 0.3] : this.names.map((_, index) => (index ? 1 : 2));
    const start = percentages(given.some(Boolean) ? given : usual);
    const step = this.graded ? 1 : 100;
    this.sliders = (this.isPair ? ["α"] : this.names).map((_, index) =>
      element("input", { type: "range", id: `weight-${index}`, min: 0, max: 100, step, value: start[index] }),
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

  get percentages() {
    const values = this.sliders.map((slider) => slider.valueAsNumber);
    return percentages(this.isPair ? [values[0], 100 - values[0]] : values);
  }

  get byName() {
    return Object.fromEntries(this.names.map((name, index) => [name, this.percentages[index]]));
  }

  get yours() {
    return { ...this.#setting(this.percentages), yours: true };
  }

  get corners() {
    return this.names.map((_, corner) => this.#setting(this.names.map((_, index) => (index === corner ? 100 : 0))));
  }

  toAsk(withCorners) {
    const others = withCorners ? this.corners.filter(({ title }) => title !== this.yours.title) : [];
    return [this.yours, ...others, UNSTEERED];
  }

  get toPlot() {
    if (!this.isPair || !this.graded) return [this.yours, ...this.corners, UNSTEERED];
    const others = [0, 25, 50, 75, 100].filter((percent) => percent !== this.percentages[0]);
    return [this.yours, ...others.map((percent) => this.#setting([percent, 100 - percent])), UNSTEERED];
  }

  #setting(percents) {
    const named = this.names.map((name, index) => [name, percents[index]]).filter(([, percent]) => percent);
    const title = named.length > 1 ? named.map(([name, percent]) => `${name} ${percent}%`).join(", ") : `${named[0][0]} alone`;
    const weights = Object.fromEntries(named.map(([name, percent]) => [name, percent / 100]));
    return { title, alpha: this.isPair ? percents[0] / 100 : weights };
  }

  #caption() {
    const shares = this.percentages.map((percent, index) => `${this.names[index]} ${percent}%`);
    const captions = this.isPair ? [`${shares.join(", ")} (α = ${this.yours.alpha})`] : shares;
    this.labels.forEach((label, index) => (label.textContent = captions[index]));
  }
}
