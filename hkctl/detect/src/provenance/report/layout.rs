//! Places a directed graph in layers, so that its edges point down where they can.

const GAP: f64 = 14.0;
const SWEEPS: usize = 24;

/// The room that a line takes where it passes through a layer.
const BEND_WIDTH: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub layer: usize,
    /// Of the centre.
    pub x: f64,
    pub width: f64,
}

pub struct Layout {
    /// The nodes, and after them the bends of edges that span layers.
    pub places: Vec<Place>,
    /// For each edge, the places that it goes through, from its source to its target.
    pub routes: Vec<Vec<usize>>,
    pub width: f64,
    pub layers: usize,
}

impl Layout {
    /// Where edges make a cycle, the later one in the list points up.
    pub fn new(widths: &[f64], edges: &[(usize, usize)]) -> Self {
        let layer_of = layers(widths.len(), edges);
        let mut places: Vec<_> = widths
            .iter()
            .zip(&layer_of)
            .map(|(&width, &layer)| Place { layer, x: 0.0, width })
            .collect();
        let mut routes = Vec::new();
        for &(from, to) in edges {
            let (start, end) = (layer_of[from], layer_of[to]);
            let mut route = vec![from];
            for step in 1..start.abs_diff(end) {
                let layer = if start < end { start + step } else { start - step };
                route.push(places.len());
                places.push(Place { layer, x: 0.0, width: BEND_WIDTH });
            }
            route.push(to);
            routes.push(route);
        }
        let layers = layer_of.iter().max().map_or(0, |last| last + 1);
        let mut layout = Self { places, routes, width: 0.0, layers };
        layout.arrange();
        layout
    }

    /// Moves each place towards its neighbours, layer by layer, down and up again.
    fn arrange(&mut self) {
        let mut neighbours = vec![Vec::new(); self.places.len()];
        for pair in self.routes.iter().flat_map(|route| route.windows(2)) {
            neighbours[pair[0]].push(pair[1]);
            neighbours[pair[1]].push(pair[0]);
        }
        for sweep in 0..SWEEPS {
            for step in 0..self.layers {
                let is_down = sweep % 2 == 0;
                let layer = if is_down { step } else { self.layers - 1 - step };
                // Early sweeps look one way, to untangle; later ones both ways, to settle.
                let pulls = |other: &Place| sweep >= SWEEPS / 2 || (other.layer < layer) == is_down;
                let wish = |index: usize| {
                    let others = neighbours[index].iter().map(|&other| &self.places[other]);
                    let xs: Vec<_> =
                        others.filter(|other| pulls(other)).map(|other| other.x).collect();
                    let mean = xs.iter().sum::<f64>() / xs.len() as f64;
                    (index, if xs.is_empty() { self.places[index].x } else { mean })
                };
                let members =
                    (0..self.places.len()).filter(|&index| self.places[index].layer == layer);
                let mut wishes: Vec<_> = members.map(wish).collect();
                wishes.sort_by(|a, b| a.1.total_cmp(&b.1));
                self.spread(&wishes);
            }
        }
        let left = self.places.iter().map(|p| p.x - p.width / 2.0).fold(f64::INFINITY, f64::min);
        self.places.iter_mut().for_each(|place| place.x -= left);
        self.width = self.places.iter().map(|p| p.x + p.width / 2.0).fold(0.0, f64::max);
    }

    /// The nearest positions to those wished for at which nothing overlaps. Neighbours that would
    /// overlap are pooled, and move as one.
    fn spread(&mut self, wishes: &[(usize, f64)]) {
        let mut offsets = Vec::new();
        let mut packed = 0.0;
        // Each pool's size, and the sum of the shifts from the packed row that its members want.
        let mut pools: Vec<(usize, f64)> = Vec::new();
        for &(index, wish) in wishes {
            let half = (self.places[index].width + GAP) / 2.0;
            offsets.push(packed + half);
            let mut pool = (1, wish - (packed + half));
            packed += 2.0 * half;
            let mean = |(size, sum): (usize, f64)| sum / size as f64;
            while let Some(before) = pools.pop_if(|before| mean(*before) > mean(pool)) {
                pool = (before.0 + pool.0, before.1 + pool.1);
            }
            pools.push(pool);
        }
        let shifts = pools.into_iter().flat_map(|(size, sum)| vec![sum / size as f64; size]);
        for ((&(index, _), offset), shift) in wishes.iter().zip(offsets).zip(shifts) {
            self.places[index].x = offset + shift;
        }
    }
}

/// Each node lies below all that point at it. A node with no inputs sits just above its first use.
fn layers(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut below = vec![Vec::new(); count];
    let mut layer = vec![0; count];
    for &(from, to) in edges {
        // Pushes the target down, and all below it. Reaching the source again means a cycle.
        let (mut moved, mut stack) = (layer.clone(), vec![(to, layer[from] + 1)]);
        let mut is_cycle = false;
        while let Some((node, least)) = stack.pop().filter(|_| !is_cycle) {
            if moved[node] < least {
                is_cycle = node == from;
                moved[node] = least;
                stack.extend(below[node].iter().map(|&next| (next, least + 1)));
            }
        }
        if !is_cycle {
            layer = moved;
            below[from].push(to);
        }
    }
    for source in (0..count).filter(|node| !below.iter().any(|targets| targets.contains(node))) {
        layer[source] = below[source].iter().map(|&next| layer[next] - 1).min().unwrap_or(0);
    }
    layer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_overlaps_and_only_a_cycle_points_up() {
        let edges = [(0, 1), (0, 2), (0, 3), (1, 4), (2, 4), (4, 5), (0, 5), (6, 5), (5, 0)];
        let layout = Layout::new(&[100.0, 40.0, 200.0, 60.0, 80.0, 30.0, 90.0], &edges);
        let layer = |node: usize| layout.places[node].layer;
        let up: Vec<_> = edges.into_iter().filter(|&(from, to)| layer(from) >= layer(to)).collect();
        assert_eq!(up, [(5, 0)]);
        assert_eq!(layer(6) + 1, layer(5));
        for (index, a) in layout.places.iter().enumerate() {
            assert!(a.x - a.width / 2.0 > -0.01 && a.x + a.width / 2.0 < layout.width + 0.01);
            for b in layout.places[..index].iter().filter(|b| b.layer == a.layer) {
                assert!((a.x - b.x).abs() >= (a.width + b.width) / 2.0, "{a:?} overlaps {b:?}");
            }
        }
    }
}
