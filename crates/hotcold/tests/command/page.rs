//! The report's page in Chromium: by keyboard, by touch, and by search.

use crate::coverage::address_of;
use crate::support::Scratch;
use serde_json::{Value, json};

const CELL: &str = "?$('#cell').textContent";
const FOUND: &str = "?$('#found').textContent";
const FIRST: &str = "?$('#lists summary').textContent";

/// The values of the steps that begin with `?`.
fn browse(scratch: &Scratch, width: u32, steps: &[&str]) -> Vec<Value> {
    scratch.write("steps", steps.join("\0"));
    let values = scratch.json(&format!("xargs -0 -a steps node $PROGRAMS/browse.js page.html {width}"));
    serde_json::from_value(values).unwrap()
}

#[track_caller]
fn assert_hold(values: &[Value], expected: &[&str]) {
    assert_eq!(values.len(), expected.len());
    for (value, words) in values.iter().zip(expected) {
        assert!(value.to_string().contains(words), "{words} is not in {value}, of {}", json!(values));
    }
}

#[test]
fn every_function_is_accounted_for_and_can_be_reached_by_keys() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 $PROGRAMS/unseen.c -o prog && hotcold optimize prog -o fast -- ./prog 1000 9 0");
    let report = scratch.json("hotcold report prog fast --html page.html --json");
    let names = |list: &str| {
        Vec::from_iter(report[list].as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()))
    };
    assert!(names("skipped") == ["pinned"] && names("never_ran").contains(&"idle"), "{report}");
    assert_eq!(
        report["functions_found"],
        ["functions", "skipped", "never_ran"].map(|list| names(list).len()).iter().sum::<usize>()
    );

    let inside = |symbol| format!("type:{:#x}", address_of(&scratch, "prog", symbol) + 3);
    let all_cells =
        "?Array.from({ length: chosen.view.map.cells }, (_, cell) => describeCell(chosen.view, cell)).join('|')";
    let values = browse(
        &scratch,
        1200,
        &[
            "key:Tab",
            CELL,
            all_cells,
            "key:ArrowRight",
            "key:Home",
            "key:Enter",
            "?document.activeElement.textContent",
            &inside("known"),
            FIRST,
            &inside("idle"),
            FOUND,
            &inside("unknown"),
            FOUND,
            "type:pinned",
            "?$('#skipped tbody').textContent",
            "type: ",
            "?$('#functions th button').focus()",
            "key:Enter",
            FIRST,
            "key:Enter",
            FIRST,
        ],
    );
    let pinned =
        format!("{:#x}: 64 bytes not counted, such as the skipped pinned", address_of(&scratch, "prog", "pinned") + 64);
    assert_hold(
        &values,
        &[
            "all of it in known",
            &pinned,
            "known",
            "known",
            "0 rewritten, 0 skipped, 1 never ran",
            "no known function",
            "unknownthe code at",
            "null",
            "_start",
            "main",
        ],
    );
}

#[test]
fn a_phone_reaches_the_cells_the_sorts_and_each_file_of_a_set() {
    let scratch = Scratch::new();
    scratch.must("g++ -O2 -DALONE $PROGRAMS/calls.cpp -o one && cp one two");
    scratch.must("hotcold optimize -o fast --min-share 0 -- sh -c './one 90000; ./two 90000'");
    let files = scratch.json("hotcold report fast --html page.html --json")["files"].clone();
    let number = files
        .as_array()
        .unwrap()
        .iter()
        .rposition(|file| ["/one", "/two"].iter().any(|name| file["file"].as_str().unwrap().ends_with(name)))
        .unwrap();
    let link = format!("tap:nav a:nth-child({})", number + 1);
    let values = browse(
        &scratch,
        390,
        &[
            &link,
            "?$('#headline').textContent",
            "tap:#next",
            CELL,
            "tap:#before canvas",
            "?chosen.view.executed.has(chosen.cell)",
            "tap:#find",
            FOUND,
            "type:small",
            "tap:#lists summary",
            "?$('#lists details').textContent",
            "type: ",
            "?$('#functions select').focus()",
            "key:ArrowDown",
            "?$('#functions thead').innerText",
            "?document.documentElement.scrollWidth",
        ],
    );
    let file = files[number]["file"].as_str().unwrap();
    assert_hold(
        &values,
        &[file, "of execution", "true", "Found: 1 rewritten", "Inlined into looping", "null", "Entries", "390"],
    );
}

#[test]
fn a_template_is_found_as_cxxfilt_prints_it_and_as_the_page_shows_it() {
    let scratch = Scratch::new();
    scratch.write(
        "names.cpp",
        "#include <functional>\n#include <iostream>\n#include <map>\n#include <string>\n#include <vector>\n
        template <bool B, unsigned N, long L> [[gnu::noipa]] int flags(std::ostream &) { return B + N + L; }
        int main(int count, char **) {
          std::map<std::string, std::vector<std::function<int(int)>>> all;
          all[\"a\"].push_back([=](int x) { return x + count; });
          return flags<true, 5, -1>(std::cout) + flags<false, 5, -1>(std::cout) + all[\"a\"][0](0) - 10;
        }",
    );
    scratch.must(
        "g++ names.cpp -o prog && hotcold optimize prog -o fast -- ./prog && hotcold report prog fast --html page.html",
    );
    let symbols = scratch.must("nm prog | awk '$2 ~ /[TtW]/ && $3 ~ /^_Z/ { print $3 }' | tee symbols");
    let printed = scratch.must("c++filt < symbols");
    let pairs = json!(symbols.lines().zip(printed.lines()).collect::<Vec<_>>());
    // The symbols that their names do not bring to the first rows.
    let missed = format!(
        "?{{ const all = [...rewritten, ...report.skipped, ...idle];
          const place = (entry, query) => {{
            const rank = matcher(query);
            return rank(entry) ? all.filter((other) => rank(other) > rank(entry)).length : Infinity;
          }};
          const known = {pairs}.map(([symbol, name]) => [all.find((entry) => entry.symbol === symbol), name]).filter((pair) => pair[0]);
          [known.length, known.filter(([entry, name]) => Math.max(place(entry, name), place(entry, shownName(entry))) >= 5).map((pair) => pair[1])];
        }}"
    );
    let values = browse(
        &scratch,
        1200,
        &[
            &missed,
            "type:int flags<false, 5u, -1l>(std::ostream&)",
            "?$('#lists summary').click()",
            "?$('#lists code').textContent",
        ],
    );
    assert!(values[0][0].as_u64() > Some(100) && values[0][1] == json!([]), "{}", values[0]);
    assert_hold(&values[2..], &["_Z5flagsILb0E"]);
}
