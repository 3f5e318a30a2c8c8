// What static/lib defines, for the type checker.
declare const Idiomorph: {
  morph(old: Element | null, fresh: Element, options: { callbacks: { beforeNodeMorphed(old: Node, fresh: Node): boolean } }): void;
};

declare class uPlot {
  constructor(options: object, columns: (number | null)[][], parent: HTMLElement);
  setData(columns: (number | null)[][]): void;
  setSize(size: { width: number; height: number }): void;
  redraw(paths: boolean, axes: boolean): void;
  destroy(): void;
}
