// A kernel's resources and the hardware behind each statement, and the remarks.

function conflictsOf(kernel) {
  return kernel.shared.tiles.flatMap(
      (tile) =>
          tile.accesses.filter((access) => access.ways > 1)
              .map(
                  ({at, ways, by}) =>
                      ({at, kind: 'conflict', text: `${ways}-way bank conflict in ${tile.name} (${by})`})));
}

const choicesOf = (kernel) => kernel.choices.map(({at, unit, text}) => ({at, kind: unit, text}));
const problems = [
  ...data.remarks.map(({at, severity, text}) => ({at, kind: severity, text})),
  ...data.kernels.flatMap(conflictsOf),
];
const noteTable = (notes) =>
    table([], [...notes].sort(byPlace).map(({at, kind, text}) => [placeLink(at), badge(kind), text]));

function overview(kernel) {
  const role = (name) => kernel.roles.find((entry) => entry.role === name);
  const [consumer, producer] = [role('consumer'), role('producer')];
  const {shared} = kernel;
  return [
    soft(`Blocks of threads work through the kernel's grid: ${kernel.grid}.`),
    html(
        'div', {class: 'figures'},
        figure(
            'Expected time', `${kernel.expected.ms.toPrecision(3)} ms`,
            `bound by ${kernel.expected.bound}${
                kernel.expected.is_guess ? '; a guess, since data decide how long loops run' : ''}`),
        figure(
            'Threads in a block', kernel.threads,
            producer ?
                `${consumer.threads} consumers compute while ${producer.threads} producer threads load` :
                'all of them load and compute'),
        figure(
            'Registers a thread', consumer.registers ?? kernel.registers,
            [
              consumer.registers && `for each consumer, ${producer?.registers} for the producer; `,
              kernel.spill_bytes ?
                  html('span', {class: 'bad'}, `${kernel.spill_bytes} bytes spill to memory`) :
                  'no spills'
            ]),
        figure(
            'Shared memory', kibibytes(shared.bytes),
            `of the ${kibibytes(shared.limit)} that a block may have, for ${
                plural(shared.tiles.length, 'tile')}`)),
    html('h3', {}, 'The hardware behind each product, load and store'),
    noteTable(choicesOf(kernel)),
  ];
}

function remarks() {
  if (problems.length === 0)
    return html(
        'p', {class: 'good'},
        'None: the compiler reports nothing that it passed over, and counted no bank conflict.');
  return [
    soft(
        'What the compiler passed over and why, and what costs more than it might. Start here to make the kernel faster.'),
    noteTable(problems)
  ];
}
