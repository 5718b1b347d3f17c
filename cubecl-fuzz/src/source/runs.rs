//! Long runs of exits, arms and `else if`s, which must not turn into deep nesting.

use super::function::Generator;
use super::types::WORD;

impl Generator {
    pub fn long_run(&mut self) -> String {
        let len = self.random.pick(&[5, 6, 9, 17, 90, 140]);
        // Inputs are mostly small, and the arms that come last are the ones at risk.
        let key = format!("runtime({} - {} % {})", len - 1, self.expression(WORD), len + 2);
        let arm = |this: &mut Self, at: u32| match at + 3 >= len || at == 0 {
            true => this.arm(None, true),
            false => format!("{{ *record ^= {at}; }}"),
        };
        let run = match self.random.below(3) {
            0 => {
                let arms = Vec::from_iter((0..len).map(|at| format!("{at} => {},", arm(self, at))));
                format!("match key {{ {} _ => {{}} }}", arms.join(" "))
            }
            1 => {
                let arms = (0..len).map(|at| format!("if key == {at} {}", arm(self, at)));
                Vec::from_iter(arms).join(" else ")
            }
            _ => format!(
                "#[unroll] for at in 0..{len}u32 {{ *record += 1; if key == at {{ {}; }} }}",
                self.heading(Self::jump)
            ),
        };
        format!("{{ let key: u32 = {key}; {run}; }}")
    }
}
