//! Exits, arms and `else if`s in a row do not nest, however many there are.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

const LEN: u32 = 150;

#[cube]
fn returns(key: u32) -> u32 {
    #[unroll]
    for at in 0..LEN {
        if key == at {
            return at * 3;
        }
    }
    u32::MAX
}

/// The exits are in a branch that always returns, in one way or in two.
#[cube]
fn returns_in_a_branch(key: u32, #[comptime] forks: bool) -> u32 {
    let mut passed = 0;
    if key != 7 {
        #[unroll]
        for at in 0..LEN {
            passed += key;
            if key == at {
                return passed;
            }
        }
        if forks && key.is_multiple_of(2) { return passed / key } else { return passed + 1 }
    }
    key + 3
}

#[cube]
fn continues(key: u32) -> u32 {
    let mut passed = 0;
    'turns: for turn in 0..key % 2 + 1 {
        #[unroll]
        for at in 0..90 {
            if key + turn == at {
                continue 'turns;
            }
            passed += 1;
        }
    }
    passed
}

/// Functions with a `match` and an `else if` chain that have an arm for each number.
macro_rules! long {
    ($($at:literal)*) => {
        #[cube]
        fn arms(key: u32) -> u32 {
            match key {
                $($at => $at * 5 + key,)*
                other if other % 2 == 0 => return 1,
                other => other,
            }
        }

        #[cube]
        fn else_ifs(key: u32) -> u32 {
            $(if key == $at { $at * 7 + key } else)* if let 147 | 148 = key { 2 } else { key }
        }
    };
}

long!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19
    20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39
    40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59
    60 61 62 63 64 65 66 67 68 69 70 71 72 73 74 75 76 77 78 79
    80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95 96 97 98 99
    100 101 102 103 104 105 106 107 108 109 110 111 112 113 114 115 116 117 118 119
    120 121 122 123 124 125 126 127 128 129 130 131 132 133 134 135 136 137 138 139
);

#[cube(launch)]
fn each(out: &mut [u32], #[comptime] which: usize) {
    out[ABSOLUTE_POS] = one(UNIT_POS, which);
}

#[cube]
fn one(key: u32, #[comptime] which: usize) -> u32 {
    match which {
        0 => returns(key),
        1 => continues(key),
        2 => arms(key),
        3 => else_ifs(key),
        _ => returns_in_a_branch(key, which == 5),
    }
}

#[test]
fn each_is_reached_by_its_own_key() -> Outcome {
    for which in 0..6 {
        let mut out = client().zeros(160)?;
        each::launch(client(), ONE_CUBE, CubeDim::new_1d(160), &mut out, which)?;
        let expected = Vec::from_iter((0..160).map(|key| one(key, which)));
        assert_eq!(client().read(&out)?, expected, "in function {which}");
    }
    Ok(())
}
