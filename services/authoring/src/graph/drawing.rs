//! A graph laid out in pixels, for the console to draw.

use layout::core::base::Orientation;
use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Edge, Graph, Node, arrangement};

const BOX: (f64, f64) = (168.0, 48.0);

/// A graph's nodes and edges with their coordinates.
#[derive(Serialize, JsonSchema)]
pub struct Drawing {
    nodes: Vec<Placed<Node>>,
    edges: Vec<Placed<Edge>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Placed<T> {
    #[serde(flatten)]
    item: T,
    /// A box's top left and bottom right corners. For an arrow, its start and then three points
    /// for each cubic curve.
    points: Vec<(i32, i32)>,
}

/// A canvas that only records the curves of each arrow, by the edge's index.
struct Curves(Vec<Vec<Point>>);

impl Graph {
    /// Lays the graph out for the console.
    pub fn drawing(self) -> Drawing {
        let (boxes, curves) = self.lay_out();
        Drawing { nodes: place(self.nodes, boxes), edges: place(self.edges, curves) }
    }

    fn lay_out(&self) -> (Vec<Vec<Point>>, Vec<Vec<Point>>) {
        let shape = ShapeKind::new_box("");
        let size = Point::new(BOX.0, BOX.1);
        let element = Element::create(shape, StyleAttr::simple(), Orientation::LeftToRight, size);
        let links = self.edges.iter().enumerate().map(|(number, Edge { from, to, .. })| {
            (Arrow { properties: Some(number.to_string()), ..Arrow::simple("") }, *from, *to)
        });
        let mut curves = Curves(vec![Vec::new(); self.edges.len()]);
        let places =
            arrangement::draw(vec![element; self.nodes.len()], links.collect(), &mut curves);
        let corners = places.iter().map(|place| <[Point; 2]>::from(place.bbox(false)));
        (corners.map(Vec::from).collect(), curves.0)
    }
}

fn place<T>(items: Vec<T>, points: Vec<Vec<Point>>) -> Vec<Placed<T>> {
    let pixels = |points: Vec<Point>| points.iter().map(|it| (it.x as i32, it.y as i32)).collect();
    let points = points.into_iter().map(pixels);
    items.into_iter().zip(points).map(|(item, points)| Placed { item, points }).collect()
}

impl RenderBackend for Curves {
    /// Records an arrow. The first pair is its start and that point's control point. Each other
    /// pair is a control point and the point that it leads to.
    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        _: bool,
        (is_reversed, _): (bool, bool),
        _: &StyleAttr,
        number: Option<String>,
        _: &str,
    ) {
        let curve = number.and_then(|number| self.0.get_mut(number.parse::<usize>().ok()?));
        let (Some(curve), Some(((start, exit), rest))) = (curve, path.split_first()) else {
            return;
        };
        let mut exit = *exit;
        curve.push(*start);
        for (entry, point) in rest {
            curve.extend([exit, *entry, *point]);
            exit = point.scale(2.0).sub(*entry);
        }
        if is_reversed {
            curve.reverse();
        }
    }

    fn draw_rect(
        &mut self,
        _: Point,
        _: Point,
        _: &StyleAttr,
        _: Option<String>,
        _: Option<ClipHandle>,
    ) {
    }

    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_text(&mut self, _: Point, _: &str, _: &StyleAttr) {}

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}
