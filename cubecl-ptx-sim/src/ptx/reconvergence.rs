//! Decides which lanes of a diverged warp run first.
//!
//! Instructions are ranked in topological order, with a loop's head after the rest of its loop.
//! Running the lowest rank first then makes lanes wait for each other where branches join, at
//! the start of each iteration and after a loop, wherever the compiler placed those blocks.

const UNSEEN: usize = usize::MAX;

/// The rank of each instruction, given those that can follow it. Execution starts at 0.
pub fn ranks(successors: &[Vec<usize>]) -> Vec<u32> {
    let count = successors.len();
    let mut search = Search { successors, found_at: vec![UNSEEN; count], open: vec![false; count] };
    let mut ranks = vec![0; count];
    let mut next_rank = 0;
    let mut pending = search.components(&[0]);
    while let Some(component) = pending.pop() {
        let (head, body) = (component[0], &component[1..]);
        if body.is_empty() {
            ranks[head] = next_rank;
            next_rank += 1;
        } else {
            body.iter().for_each(|&node| search.found_at[node] = UNSEEN);
            pending.push(vec![head]);
            pending.extend(search.components(&successors[head]));
        }
    }
    ranks
}

struct Search<'a> {
    successors: &'a [Vec<usize>],
    /// A node's place on the stack of nodes that have no component yet.
    found_at: Vec<usize>,
    open: Vec<bool>,
}

impl Search<'_> {
    /// The strongly connected components of the unseen nodes, by the path-based algorithm.
    /// Later components come first, and each starts with the node that it was entered by.
    fn components(&mut self, entries: &[usize]) -> Vec<Vec<usize>> {
        let (mut components, mut stack, mut roots) = (Vec::new(), Vec::new(), Vec::new());
        let mut path = vec![(None, entries.iter())];
        while let Some((node, edges)) = path.last_mut() {
            match edges.next() {
                Some(&next) if self.found_at[next] == UNSEEN => {
                    self.found_at[next] = stack.len();
                    self.open[next] = true;
                    roots.push(stack.len());
                    stack.push(next);
                    path.push((Some(next), self.successors[next].iter()));
                }
                Some(&next) if self.open[next] => {
                    while roots.pop_if(|root| *root > self.found_at[next]).is_some() {}
                }
                Some(_) => {}
                None => {
                    let place = node.map(|node| self.found_at[node]);
                    if let Some(root) = roots.pop_if(|root| Some(*root) == place) {
                        let component = stack.split_off(root);
                        component.iter().for_each(|&node| self.open[node] = false);
                        components.push(component);
                    }
                    path.pop();
                }
            }
        }
        components
    }
}
