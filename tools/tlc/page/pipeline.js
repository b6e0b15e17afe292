// Charts a few steps of each pipelined loop, by playing the events of one step over and over.

const SHOWN_STEPS = 3;
// Steps played before and after, so that the deepest ring is in its steady state.
const HIDDEN_STEPS = 36;

const iterationName = (offset) => (offset === 0 ? 'n' : `n${offset < 0 ? '−' : '+'}${Math.abs(offset)}`);

// Gives the rows of the chart with their bars, and the columns in a step. Each event that takes time is a
// column.
function playPipeline(events) {
  const stages = events.map(({stage}) => stage).filter((stage) => stage !== null);
  const firstStage = Math.min(...stages);
  const rows = new Map();
  const row = (key, fields) => rows.get(key) ?? rows.set(key, {...fields, bars: []}).get(key);
  const queues = {
    wgmma: {open: [], groups: []},
    cp_async: {open: [], groups: []},
    tma_store: {open: [], groups: []}
  };
  const received = new Map();  // for each channel, the bar of every tile that has arrived
  let now = 0;

  for (const step of range(SHOWN_STEPS + 2 * HIDDEN_STEPS, -HIDDEN_STEPS)) {
    if (step === -HIDDEN_STEPS / 2) rows.clear();  // of what only an empty pipeline does
    let previous = null;
    for (const event of events) {
      const stage = event.stage === null ? null : event.stage - firstStage;
      const bar = {start: now, end: now + 1, iteration: stage === null ? null : step - stage};
      const pause = (reason) => {
        row(reason, {group: 'threads', label: `wait ${reason}`}).bars.push({...bar, waits: true});
        now += 1;
      };
      let current = null;
      if (event.kind === 'run') {
        current = row(
            `${event.at} ${stage} ${event.queue}`, {group: event.queue ?? 'threads', at: event.at, stage});
        if (current === previous) continue;
        current.bars.push(bar);
        if (event.queue) queues[event.queue].open.push(Object.assign(bar, {at: event.at}));
        now += 1;
      } else if (event.kind === 'commit') {
        queues[event.queue].groups.push(queues[event.queue].open.splice(0));
      } else if (event.kind === 'await') {
        const {groups} = queues[event.queue];
        const done = groups.splice(0, groups.length - event.pending).flat();
        const what = {wgmma: 'product', cp_async: 'load', tma_store: 'store'}[event.queue];
        pause(done.at(-1)?.at ? `for the ${what} of ${placeName(done.at(-1).at)}` : `for an earlier ${what}`);
        for (const finished of done) finished.end = now;
      } else if (event.kind === 'wait') {
        pause(`for ${event.tile} to arrive`);
        const tiles = received.get(event.channel) ?? received.set(event.channel, []).get(event.channel);
        const freed = tiles[tiles.length - event.slots]?.end ?? 0;
        const held = {...bar, start: now, end: now, title: `${event.tile} is read`};
        row(`channel ${event.channel}`, {group: 'producer', at: event.at, slots: event.slots})
            .bars.push(
                {
                  ...bar,
                  start: freed,
                  end: now,
                  loads: true,
                  lane: tiles.length % event.slots,
                  title: `${event.tile} may load`
                },
                Object.assign(held, {lane: tiles.length % event.slots}));
        tiles.push(held);
      } else if (event.kind === 'release') {
        const held = received.get(event.channel)?.at(-1 - event.age);
        if (held) held.end = now;
      } else {
        pause(
            event.kind === 'turn' ? 'for this warpgroup\'s turn on the tensor cores' :
                                    'for the other threads');
      }
      previous = current;
    }
  }
  return {rows: [...rows.values()], columns: now / (SHOWN_STEPS + 2 * HIDDEN_STEPS)};
}

// Bars that overlap go in different lanes of their row. Gives the number of lanes.
function assignLanes(row) {
  if (row.slots) return row.slots;
  const ends = [];
  for (const bar of row.bars) {
    const free = ends.findIndex((end) => end <= bar.start);
    bar.lane = free < 0 ? ends.length : free;
    ends[bar.lane] = bar.end;
  }
  return Math.max(ends.length, 1);
}

const PIPELINE_GROUPS = [
  ['producer', 'Producer: loads into rings, one lane for each slot'],
  ['cp_async', 'Loads in the background (cp.async), from start to wait'],
  ['wgmma', 'Tensor cores: products, from start to wait'],
  ['threads', 'Consumer threads: one statement after another'],
];

function pipelineChart({rows, columns}) {
  const margin = data.files.length > 1 ? 124 : 30;
  const [left, laneHeight, header] = [margin + 450, 17, 24];
  const unit = Math.max((1340 - left) / (columns * SHOWN_STEPS), 8);
  const [first, last] = [HIDDEN_STEPS * columns, (HIDDEN_STEPS + SHOWN_STEPS) * columns];
  const x = (time) => left + (Math.min(Math.max(time, first), last) - first) * unit;
  const drawBar = (bar, top) => {
    const box = {
      x: x(bar.start) + 0.5,
      y: top + bar.lane * laneHeight + 1,
      width: x(bar.end) - x(bar.start) - 1,
      height: laneHeight - 2,
      rx: 2
    };
    const known = bar.iteration !== null && !bar.waits;
    const fill = bar.waits ? '#8994a3' : known ? colour(bar.iteration, bar.loads ? 96 : 74) : '#c8ced8';
    const outline = bar.loads && known ? {stroke: colour(bar.iteration, 50), 'stroke-dasharray': '3 2'} : {};
    const name = known ? iterationName(bar.iteration) : '';
    const label = bar.loads && box.width > 70 ? `load ${name}` : name;
    return svg(
        'g', {class: 'span', 'data-iteration': name},
        svg('title', {}, [bar.title, name && `iteration ${name}`].filter(Boolean).join(': ')),
        svg('rect', {...box, fill, ...outline}),
        box.width > 7.5 * label.length &&
            svg('text', {x: box.x + box.width / 2, y: box.y + 11, 'text-anchor': 'middle', 'font-size': 11},
                label));
  };

  const parts = [];
  let y = header;
  for (const [group, title] of PIPELINE_GROUPS) {
    const members = rows.filter((row) => row.group === group);
    if (members.length === 0) continue;
    parts.push(
        svg('rect', {x: 0, y: y + 4, width: x(last), height: 20, fill: '#eef1f5'}),
        svg('text', {x: 6, y: y + 18, class: 'heading'}, title));
    y += 28;
    for (const row of members) {
      const lanes = assignLanes(row);
      const baseline = y + (lanes * laneHeight) / 2 + 4;
      const prepares =
          group === 'threads' && rows.some((other) => other.group === 'wgmma' && samePlace(other.at, row.at));
      const label = prepares ? 'prepare an operand of this product' : row.label;
      const text = label ?? (sourceText(row.at) || (row.at ? placeName(row.at) : ''));
      parts.push(
          svg('g', {class: 'row', 'data-group': group}, svg('line', {
                x1: 0,
                x2: x(last),
                y1: y + lanes * laneHeight + 1,
                y2: y + lanes * laneHeight + 1,
                stroke: '#eef1f5'
              }),
              row.at &&
                  svg('a', linkTo(row.at),
                      svg('text', {x: margin, y: baseline, class: 'place', 'text-anchor': 'end'},
                          shortPlace(row.at))),
              svg('text', {x: margin + 8, y: baseline, class: label ? 'soft' : 'source'},
                  svg('title', {}, text), shorten(text, 59)),
              svg('text', {x: left - 22, y: baseline, class: 'stage', 'text-anchor': 'middle'}, row.stage),
              row.bars.filter((bar) => x(bar.end) > x(bar.start)).map((bar) => drawBar(bar, y))));
      y += lanes * laneHeight + (lanes > 1 ? 6 : 1);
    }
  }
  const grid = range(SHOWN_STEPS + 1).map((step) => {
    const at = x(first + step * columns);
    return [
      svg('line', {x1: at, x2: at, y1: 4, y2: y, stroke: '#aab3c0'}),
      step < SHOWN_STEPS && svg('text', {x: at + 8, y: 16, class: 'heading'}, `step ${iterationName(step)}`)
    ];
  });
  return svg(
      'svg', {width: x(last) + 2, height: y + 2}, svg('text', {x: 6, y: 16, class: 'soft'}, 'line'),
      svg('text', {x: left - 22, y: 16, class: 'soft', 'text-anchor': 'middle'}, 'stage'), parts, grid);
}

// For each product, the threads' statements that run before they wait for it.
function overlaps({rows}) {
  const middle = (row) => row.bars.find(({iteration}) => iteration === 1) ?? row.bars[row.bars.length >> 1];
  return rows.filter(({group, at}) => group === 'wgmma' && at).map((product) => {
    const {start, end} = middle(product);
    const during = rows.filter(
        ({group, at, bars}) =>
            group === 'threads' && at && bars.some((bar) => start < bar.start && bar.start < end));
    return html(
        'li', {}, 'The product of ', placeLink(product.at),
        product.stage > 0 && ` is ${plural(product.stage, 'iteration')} behind, and`,
        during.length === 0 ? ' runs while the threads compute nothing else' :
                              [
                                ' runs while the threads work on ',
                                during.map(({at}, index) => [index > 0 && ', ', placeLink(at)])
                              ],
        '.');
  });
}

function pipeline(kernel) {
  const loops = kernel.pipelines.filter(({events}) => events.some(({kind}) => kind === 'run'));
  if (loops.length === 0) return soft('This kernel has no pipelined loop.');
  return [
    soft(
        'Three steps from the middle of the loop. Time runs to the right, in order but not to scale. Each colour is one ',
        'iteration of your loop, so colours that lie above one another are iterations that overlap.'),
    loops.map(({at, events}) => {
      const played = playPipeline(events);
      const has = (test) => played.rows.some((row) => row.bars.some(test));
      const behind = Math.max(0, ...played.rows.map(({stage}) => stage ?? 0));
      return [
        html('p', {}, placeLink(at), ' ', html('code', {}, shorten(sourceText(at), 140))),
        html('ul', {}, overlaps(played)),
        legend([
          ...range(SHOWN_STEPS + behind, -behind)
              .map((offset) => [`background: ${colour(offset, 74)}`, `iteration ${iterationName(offset)}`]),
          has((bar) => bar.loads) &&
              [
                `border: 1px dashed ${colour(0, 50)}`,
                'time for a load to finish in; solid while the tile is read'
              ],
          has((bar) => bar.waits) &&
              ['background: #8994a3', 'a wait, which costs time only if what it waits for is late'],
          has((bar) => bar.iteration === null && !bar.waits) &&
              ['background: #c8ced8', 'moved here by the compiler'],
        ].filter(Boolean)),
        html('div', {class: 'chart'}, pipelineChart(played)),
      ];
    }),
  ];
}
