//! Writes a graph as DOT, Mermaid or SVG.

use belay_protocol::text::one_line;
use belay_spec::End;
use layout::backends::svg::SVGWriter;
use layout::core::base::Orientation;
use layout::core::color::Color;
use layout::core::geometry::Point;
use layout::core::style::{LineStyleKind, StyleAttr};
use layout::std_shapes::render::get_shape_size;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};

use super::{Edge, Graph, Node, arrangement};

/// The forms in which a graph can be written out.
#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GraphFormat {
    Dot,
    Mermaid,
    Svg,
}

impl Node {
    fn lines(&self) -> Vec<String> {
        [one_line(&self.name, super::MAX_LABEL_CHARS)]
            .into_iter()
            .chain(self.does.clone())
            .collect()
    }

    fn fill(&self) -> &'static str {
        match self.end {
            Some(End::Succeeded) => "#d9f2dd",
            Some(End::Failed) => "#f9dcdc",
            None if self.is_initial => "#dce9f9",
            None => "#f4f4f4",
        }
    }
}

impl Graph {
    /// Writes the graph in the given format.
    pub fn text(&self, format: GraphFormat) -> String {
        match format {
            GraphFormat::Dot => self.dot(),
            GraphFormat::Mermaid => self.mermaid(),
            GraphFormat::Svg => self.svg(),
        }
    }

    fn dot(&self) -> String {
        let quoted =
            |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let nodes = self.nodes.iter().enumerate().map(|(id, node)| {
            let lines = node.lines();
            let fill = node.fill();
            let label: Vec<_> = lines.iter().map(|line| quoted(line)).collect();
            format!("  s{id} [label=\"{}\", fillcolor=\"{fill}\"];\n", label.join("\\n"))
        });
        let edges = self.edges.iter().map(|Edge { from, to, label, on_error }| {
            let style = if *on_error { "dashed" } else { "solid" };
            format!("  s{from} -> s{to} [label=\"{}\", style={style}];\n", quoted(label))
        });
        format!(
            "digraph {{\n  node [shape=box, style=\"rounded,filled\"];\n{}}}",
            nodes.chain(edges).collect::<String>()
        )
    }

    fn mermaid(&self) -> String {
        let entity = |c: char| {
            if "\"#&<>`|*%$\\".contains(c) { format!("#{};", c as u32) } else { c.to_string() }
        };
        let quoted = |text: &str| text.chars().map(entity).collect::<String>();
        let nodes = self.nodes.iter().enumerate().map(|(id, node)| {
            let lines = node.lines();
            let fill = node.fill();
            let label: Vec<_> = lines.iter().map(|line| quoted(line)).collect();
            format!("\n  s{id}(\"{}\")\n  style s{id} fill:{fill},color:#000", label.join("<br>"))
        });
        let edges = self.edges.iter().map(|Edge { from, to, label, on_error }| {
            let label =
                if label.is_empty() { String::new() } else { format!("|\"{}\"|", quoted(label)) };
            format!("\n  s{from} {}{label} s{to}", if *on_error { "-.->" } else { "-->" })
        });
        format!("flowchart TD{}", nodes.chain(edges).collect::<String>())
    }

    fn svg(&self) -> String {
        let boxes = (self.nodes.iter())
            .map(|node| {
                let lines = node.lines();
                let fill = node.fill();
                let shape = ShapeKind::new_box(&lines.join("\n"));
                let look = StyleAttr::new(Color::fast("black"), 1, Color::from_name(fill), 8, 14);
                let size = get_shape_size(Orientation::LeftToRight, &shape, look.font_size, false);
                let size = Point::new(size.x * 0.6 + 20.0, size.y + 14.0); // its estimate is for square letters
                Element::create(shape, look, Orientation::LeftToRight, size)
            })
            .collect();
        let links = self.edges.iter().map(|Edge { from, to, label, on_error }| {
            let line_style = if *on_error { LineStyleKind::Dashed } else { LineStyleKind::Normal };
            (Arrow { line_style, ..Arrow::simple(label) }, *from, *to)
        });
        let mut svg = SVGWriter::new();
        let places = arrangement::draw(boxes, links.collect(), &mut svg);
        // The writer sizes its canvas by the length of the labels, so its opening tag is replaced.
        let corners = places.iter().map(|place| place.bbox(true).1);
        let (width, height) =
            corners.fold((0.0, 0.0), |(x, y), corner| (corner.x.max(x), corner.y.max(y)));
        let drawn = svg.finalize();
        let content = &drawn[drawn.find("<defs>").unwrap_or(0)..];
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\">\n{content}"
        )
    }
}
