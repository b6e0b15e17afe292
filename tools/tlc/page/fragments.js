// Each fragment's layout: the whole tile by warp, and a window on it with each element's thread and register.

const WARP_SIZE = 32;
const WINDOW_ROWS = 16;
const WINDOW_COLUMNS = 24;

function ownerOf({layout, packed}, coordinates) {
  const [warps, lanes, [place]] =
      ['warp', 'lane', 'register'].map((axis) => holders(layout[axis], coordinates));
  return {
    warp: warps[0],
    lane: lanes[0],
    threads: warps.flatMap((warp) => lanes.map((lane) => warp * WARP_SIZE + lane)),
    register: packed ? place >> 1 : place,
    half: packed ? (place % 2 ? ', high half' : ', low half') : '',
  };
}

function layoutPicture(fragment) {
  const grid = flatten(fragment.shape, Math.max(fragment.shape.findLastIndex((extent) => extent > 1), 0));
  const [rows, columns] = [Math.min(grid.rows, WINDOW_ROWS), Math.min(grid.columns, WINDOW_COLUMNS)];
  const [width, height] = [Math.min(Math.max(grid.columns * 24, 96), 420), Math.min(grid.rows * 24, 330)];
  const [across, down] = [width / grid.columns, height / grid.rows];
  const canvas = html('canvas', {width, height});
  const cells = html('table', {class: 'cells'});
  const readout = html('p', {class: 'readout'});
  const whole = html('canvas', {width, height});

  const brush = whole.getContext('2d');
  const corners = new Map();  // of the first stretch that each warp holds
  for (const row of range(grid.rows)) {
    for (const column of range(grid.columns)) {
      const [warp] = holders(fragment.layout.warp, grid.coordinates(row, column));
      if (!corners.has(warp)) corners.set(warp, [column * across, row * down]);
      brush.fillStyle = colour(warp, warp < 8 ? 80 : 68);
      brush.fillRect(
          Math.floor(column * across), Math.floor(row * down), Math.ceil(across) + 1, Math.ceil(down) + 1);
    }
  }
  brush.fillStyle = '#1c2430';
  brush.font = '12px system-ui, sans-serif';
  const labelled = [];
  for (const [warp, [x, y]] of corners) {
    if (labelled.some(([a, b]) => Math.abs(a - x) < 48 && Math.abs(b - y) < 13)) continue;
    labelled.push([x, y]);
    brush.fillText(
        `warp ${warp}`, x + 4 + (warp === 0 && columns * across < 52 ? columns * across : 0), y + 15);
  }

  const pick = (coordinates) => {
    const {threads, warp, lane, register, half} = ownerOf(fragment, coordinates);
    for (const cell of cells.querySelectorAll('td'))
      cell.classList.toggle('picked', Number(cell.dataset.thread) === threads[0]);
    const others =
        threads.length > 1 ? ` Copies are in threads ${shorten(threads.slice(1).join(', '), 60)}.` : '';
    readout.textContent =
        `Element [${coordinates.join(', ')}] is in thread ${threads[0]} (warp ${warp}, lane ${lane}), ` +
        `register ${register}${half}.${others} That thread's elements are outlined.`;
  };
  const cell = (coordinates) => {
    const {threads, lane, register} = ownerOf(fragment, coordinates);
    return html(
        'td', {
          'data-thread': threads[0],
          style: `background: hsl(${(lane * 101) % 360} 55% 88%)`,
          mouseover: () => pick(coordinates)
        },
        `t${threads[0]}\nr${register}`);
  };
  const showWindow = (top, left) => {
    const pen = canvas.getContext('2d');
    pen.drawImage(whole, 0, 0);
    pen.lineWidth = 2;
    pen.strokeRect(left * across + 1, top * down + 1, columns * across - 2, rows * down - 2);
    cells.replaceChildren(
        html('tr', {}, html('th'), range(columns, left).map((column) => html('th', {}, column))),
        ...range(rows, top).map(
            (row) => html(
                'tr', {}, html('th', {}, grid.rows > 1 && row),
                range(columns, left).map((column) => cell(grid.coordinates(row, column))))));
    pick(grid.coordinates(top, left));
  };
  canvas.addEventListener('click', ({offsetX, offsetY}) => {
    const start = (at, size, total) => Math.max(Math.min(Math.floor(at / size) * size, total - size), 0);
    showWindow(start(offsetY / down, rows, grid.rows), start(offsetX / across, columns, grid.columns));
  });
  showWindow(0, 0);
  return html(
      'div', {class: 'pictures'},
      html(
          'figure', {},
          html(
              'figcaption', {},
              `The whole ${fragment.shape.join(' x ')} tile by warp; click to move the frame`),
          canvas),
      html(
          'figure', {},
          html(
              'figcaption', {},
              'Inside the frame: each element\'s thread (t) and register (r); point at one'),
          cells, readout));
}

function fragments(kernel) {
  if (kernel.fragments.length === 0) return soft('This kernel has no fragment.');
  const largestFirst = [...kernel.fragments].sort((a, b) => b.registers - a.registers || byPlace(a, b));
  const alike =
      groupBy(largestFirst, (fragment) => `${fragment.shape} ${fragment.packed} ${fragment.layout.text}`);
  return [
    soft(
        'A fragment is spread over the registers of the threads. A product dictates the layout of its operands, and other fragments ',
        'follow where they can: work on fragments whose elements lie in the same threads moves no data. ',
        'Fragments with one layout are listed together, with those that the compiler added.'),
    alike.map(
        (group) => html(
            'div', {class: 'card'},
            table(
                ['Fragment', 'Type', 'From', 'Registers a thread', 'Why this layout'],
                group.map(
                    (fragment) =>
                        [html('b', {}, fragment.name), html('code', {}, typeName(fragment)),
                         placeLink(fragment.at), fragment.registers, fragment.reason])),
            layoutPicture(group[0]))),
  ];
}
