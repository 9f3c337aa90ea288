//! Positions a graph's boxes and arrows, and draws them on a canvas.

use layout::core::base::Orientation;
use layout::core::format::{RenderBackend, Renderable};
use layout::core::geometry::{Point, Position};
use layout::std_shapes::render::render_arrow;
use layout::std_shapes::shapes::{Arrow, Element};
use layout::topo::layout::VisualGraph;

/// The largest product of boxes and arrows that is laid out in layers, which takes time that grows
/// faster than that product.
const MAX_LAYERED_SIZE: usize = 1000;
const ROW_GAP: f64 = 40.0;
/// How much further out an arrow bends for each row that it passes, up to `MAX_BENT_ROWS`.
const BEND_PER_ROW: f64 = 14.0;
const MAX_BENT_ROWS: usize = 25;

/// An arrow, with the indexes of the boxes that it leads from and to.
pub(super) type Link = (Arrow, usize, usize);

/// Draws the graph. Returns the positions of the boxes in order, and then those of the arrows'
/// bends.
pub(super) fn draw(
    boxes: Vec<Element>,
    links: Vec<Link>,
    canvas: &mut dyn RenderBackend,
) -> Vec<Position> {
    if boxes.len() * links.len() <= MAX_LAYERED_SIZE {
        in_layers(boxes, links, canvas)
    } else {
        in_a_column(boxes, &links, canvas)
    }
}

fn in_layers(
    boxes: Vec<Element>,
    links: Vec<Link>,
    canvas: &mut dyn RenderBackend,
) -> Vec<Position> {
    let mut graph = VisualGraph::new(Orientation::TopToBottom);
    let handles: Vec<_> = boxes.into_iter().map(|element| graph.add_node(element)).collect();
    for (arrow, from, to) in links {
        graph.add_edge(arrow, handles[from], handles[to]);
    }
    graph.do_it(false, false, false, canvas);
    graph.iter_nodes().map(|node| graph.pos(node)).collect()
}

/// Stacks the boxes in the order of the file. Arrows pass down on the right, and up on the left.
fn in_a_column(
    mut boxes: Vec<Element>,
    links: &[Link],
    canvas: &mut dyn RenderBackend,
) -> Vec<Position> {
    let width = boxes.iter().map(|it| it.pos.size(false).x).fold(0.0, f64::max);
    let reach = |rows: usize| width / 2.0 + BEND_PER_ROW * (4 + rows.min(MAX_BENT_ROWS)) as f64;
    let axis = reach(MAX_BENT_ROWS) + width;
    let mut top = ROW_GAP;
    for element in &mut boxes {
        let height = element.pos.size(false).y;
        element.move_to(Point::new(axis, top + height / 2.0));
        element.render(false, canvas);
        top += height + ROW_GAP;
    }
    let mut positions: Vec<_> = boxes.iter().map(|element| element.pos).collect();
    for (arrow, from, to) in links {
        let mut path = vec![boxes[*from].clone(), boxes[*to].clone()];
        if *to != from + 1 {
            let side = if to > from { 1.0 } else { -1.0 };
            let middle = (path[0].pos.center().y + path[1].pos.center().y) / 2.0;
            let mut bend = Element::empty_connector(Orientation::TopToBottom);
            bend.move_to(Point::new(axis + side * reach(from.abs_diff(*to)), middle));
            // The label runs along the bend, and needs room beside it.
            let mut room = bend.pos;
            room.set_size(Point::splat(ROW_GAP));
            positions.push(room);
            path.insert(1, bend);
        }
        render_arrow(canvas, false, &path, arrow);
    }
    positions
}
