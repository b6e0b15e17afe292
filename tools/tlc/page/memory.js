// The map of shared memory: addresses down the page, the consumers' statements across it.

// Each stretch between two boundaries is drawn to scale, but at least one line of text high.
function addressScale(boundaries, top) {
  const heights = new Map([[boundaries[0], top]]);
  boundaries.slice(1).forEach((address, index) => {
    const share = (address - boundaries[index]) / boundaries.at(-1);
    heights.set(address, heights.get(boundaries[index]) + Math.max(share * 260, 20));
  });
  return (address) => heights.get(address);
}

function memoryMap({tiles, moments, loops, bytes}) {
  const ends = tiles.map((tile) => tile.offset + tile.bytes);
  const boundaries = [...new Set([0, ...tiles.map(({offset}) => offset), ...ends])].sort((a, b) => a - b);
  const contains = (outer, inner) =>
      outer.moments[0] <= inner.moments[0] && inner.moments[1] <= outer.moments[1];
  // Loops are listed from the inside out.
  const depthOf = (loop, index) => loops.slice(index + 1).filter((outer) => contains(outer, loop)).length;
  const top = (data.files.length > 1 ? 38 : 26) +
      22 * Math.max(0, ...loops.map((loop, index) => depthOf(loop, index) + 1));
  const y = addressScale(boundaries, top);
  const left = 76;
  const unit = Math.max(Math.min(1250 / moments.length, 200), 40);
  const x = (moment) => left + moment * unit;
  const bottom = y(boundaries.at(-1));

  // Names stand beside their tiles, pushed down where tiles share bytes.
  const names = new Map();
  let lowest = 0;
  for (const tile of [...tiles].sort((a, b) => a.offset - b.offset))
    names.set(tile, (lowest = Math.max(y(tile.offset), lowest) + 15));

  const drawTile = (tile, index) => {
    const [start, height] = [y(tile.offset), y(tile.offset + tile.bytes) - y(tile.offset)];
    const [from, to] = tile.life.map(x);
    const size = tile.slots > 1 ? `${tile.slots} slots of ${kibibytes(tile.bytes / tile.slots)}` :
                                  kibibytes(tile.bytes);
    const uses = moments.map(({uses}, moment) => {
      const how = uses.filter((use) => use.tile === index).map((use) => use.how).sort().join(' + ');
      const label = tile.channel && how === 'write' ? 'arrives' : how;
      return how && [
        svg('rect',
            {x: x(moment) + 1, y: start + 1, width: unit - 2, height: height - 2, fill: colour(index, 74)}),
        svg('text', {x: x(moment + 0.5), y: start + height / 2 + 4, 'text-anchor': 'middle', 'font-size': 11},
            shorten(label, unit / 5.5))
      ];
    });
    return svg(
        'g', {class: 'tile'},
        svg('title', {}, `${tile.name}: ${typeName(tile)}, ${size} from byte ${tile.offset}`), svg('rect', {
          x: from,
          y: start + 0.5,
          width: to - from,
          height: height - 1,
          fill: colour(index, 92),
          stroke: colour(index, 55)
        }),
        uses,
        svg('text', {x: x(moments.length) + 10, y: names.get(tile)},
            svg('tspan', {fill: colour(index, 55)}, '■ '),
            svg('tspan', {class: 'heading'}, shorten(tile.name, 24)), ` ${size}`));
  };
  return [
    html(
        'div', {class: 'chart'},
        svg('svg', {
          viewBox: `0 0 ${x(moments.length) + 260} ${Math.max(bottom, lowest) + 12}`,
          width: '100%',
          style: `max-width: ${x(moments.length) + 260}px; min-width: ${moments.length * 40 + 300}px`
        },
            svg('rect',
                {x: left, y: top, width: moments.length * unit, height: bottom - top, fill: '#f4f6f9'}),
            boundaries.map(
                (address) =>
                    svg('text', {x: left - 8, y: y(address) + 4, 'text-anchor': 'end', class: 'soft'},
                        kibibytes(address))),
            moments.map(
                ({at}, moment) => at &&
                    svg('a', linkTo(at),
                        svg('text', {x: x(moment + 0.5), y: top - 7, 'text-anchor': 'middle', class: 'place'},
                            svg('title', {}, sourceText(at)), unit > 60 ? `line ${at[1]}` : at[1]),
                        data.files.length > 1 &&
                            svg('text',
                                {x: x(moment + 0.5), y: top - 19, 'text-anchor': 'middle', class: 'place'},
                                shorten(data.files[at[0]].name, unit / 7)))),
            loops.map((loop, index) => {
              const [from, to] = loop.moments.map(x);
              const level = 18 + 22 * depthOf(loop, index);
              return [
                svg('path', {d: `M${from + 2} ${level + 8}v-6H${to - 2}v6`, fill: 'none', stroke: '#566273'}),
                svg('text', {x: (from + to) / 2, y: level - 3, 'text-anchor': 'middle', class: 'soft'},
                    'loop')
              ];
            }),
            tiles.map(drawTile))),
    bytes > boundaries.at(-1) &&
        soft(`${
            kibibytes(
                bytes -
                boundaries.at(
                    -1))} more, after the tiles, holds the barriers by which threads and copies wait for one another.`),
  ];
}

function memory({shared}) {
  if (shared.tiles.length === 0) return soft('This kernel keeps no tile in shared memory.');
  return [
    soft(
        'Addresses run down, and the statements that use shared memory run to the right, for one grid point. A pale box is ',
        'the time for which a tile keeps its bytes, and a dark one is a use. Tiles at the same height reuse the same bytes. ',
        shared.loops.length > 0 &&
            'A line shows up outside its loop too where the compiler has split off the first or last iterations.'),
    memoryMap(shared),
  ];
}
