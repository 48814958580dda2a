//! `map` on tables and JSON arrays, and its results as CSV and as a table.

use serde_json::json;

use super::column;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;

async fn echo() -> ModelServer {
    ModelServer::start(|seen| Answer::text(seen.task())).await
}

#[tokio::test]
async fn a_table_gives_the_same_tasks_however_it_was_saved() {
    let server = echo().await;
    let project = Project::new(&server, "");
    let utf_16 = "\u{feff}id\ttext\r\n01\tCafé, closed\r\n2\t\"two\r\nlines\"\r\n".encode_utf16();
    let lists: [(&str, Vec<u8>); 10] = [
        ("plain.csv", "id,text\n01,\"Café, closed\"\n2,\"two\nlines\"".into()),
        ("excel.CSV", "\u{feff}ID;Text\r\n01;Café, closed\r\n;\r\n\r\n2;\"two\r\nlines\"\r\n".into()),
        ("titled.csv", "Tickets, 2024;;\n\nid;text;\n01;Café, closed;\n2;\"two\nlines\";\n".into()),
        ("declared.csv", "sep=^\nid^text\n01^Café, closed\n2^\"two\nlines\"\n".into()),
        ("spaced.csv", " id , text\r01, \"Café, closed\"\r2 ,\"two\rlines\"\r".into()),
        ("joined.csv", "id|text\n01|Café, closed\nid|text\n2|\"two\nlines\"\n".into()),
        ("unicode.tsv", utf_16.flat_map(u16::to_le_bytes).collect()),
        ("array.JSON", "\u{feff}[\r\n{\"id\": \"01\", \"text\": \"Café, closed\"},\r\n{\"ID\": 2, \"text\": \"two\\nlines\"}]".into()),
        ("rows.json", "{\"id\": \"01\", \"text\": \"Café, closed\"}\n{\"id\": 2, \"text\": \"two\\nlines\"}".into()),
        ("rows.jsonl", "{\"id\": \"01\", \"text\": \"Café, closed\"}\n{\"id\": 2, \"text\": \"two\\nlines\"}".into()),
    ];
    let expected = json!(["01: Café, closed", "2: two\nlines"]);
    for (name, content) in &lists {
        project.write(name, content);
        let rows = project.run(&["map", "{id}: {text}", "--from", name]).await.printed(0, &["2/2 done"]);
        assert_eq!(column(&rows, "result"), expected, "{name}");
    }
    for (format, index) in [("csv", 1), ("tsv", 6), ("json", 7)] {
        let run =
            project.run_with_stdin(&["map", "{id}: {text}", "--input-format", format], &lists[index].1).await;
        assert_eq!(column(&run.printed(0, &[]), "result"), expected, "{format}");
    }
}

#[tokio::test]
async fn a_header_that_the_template_does_not_name_is_found_by_its_shape_and_reported() {
    let server = echo().await;
    let project = Project::new(&server, "");
    project.write("list.csv", "Staff,,\nAs of,May,\n\nname,town,age\nAda,London,36\nBo,Oslo,\nCy,Rome,9\n");
    let run = project.run(&["map", "{}", "--from", "list.csv"]).await;
    let rows = run.printed(0, &["Line 4 of list.csv is taken as its header: name, town, age."]);
    assert_eq!(rows[1]["item"], json!({"name": "Bo", "town": "Oslo", "age": ""}));

    project.write("one.csv", "name\nSmith, John\n\"Doe, Jane\"\n");
    let rows = project.run(&["map", "{name}", "--from", "one.csv"]).await.printed(0, &[]);
    assert_eq!(column(&rows, "result"), json!(["Smith, John", "Doe, Jane"]));
}

#[tokio::test]
async fn an_ambiguous_list_is_refused_with_its_cause_and_a_bad_row_fails_alone() {
    let server = echo().await;
    let project = Project::new(&server, "");
    let refusals: [(&str, &[u8], &str); 13] = [
        ("a.tsv", b"a\tb\n1\t\"Great\n2\tok\n3\t15\"\n", "line 2: a quote opens a cell that ends on line 4"),
        (
            "a.csv",
            b"a,b\n1,\"Great\n2,\"Best\" ever\n",
            "line 2: a quote opens a cell, and closes in the middle",
        ),
        ("a.csv", b"Report by name, 2026\nname,city\nAnn,Oslo\n", "a title above the header on line 2"),
        ("a.csv", b"Staff,ACME\nname,age\nAnn,3\nBo,4\n", "a title above the header on line 2"),
        ("a.csv", b"Staff,ACME\n\nname,city\nAnn,Oslo\n", "a title above the header on line 3"),
        ("a.csv", b"a,b;c\n1,2;3\n", "both ',' and ';' could be its separator"),
        ("a.csv", b"a,b\n1,2\n\n3,\"open\n4,5\n", "line 4: a quote is never closed"),
        ("a.csv", b"a,a\n1,2\n", "two columns named `a`"),
        ("a.csv", b"x,1\ny,2\n", "seems to have no header"),
        ("a.csv", b"a.md\nb.md\n", "`a.md` could be a header or the first item"),
        ("a.csv", b"caf\xe9,b\n1,2\n", "the header is not UTF-8"),
        ("a.json", b"{\n\"items\": [1]\n}", "expected an array of items"),
        ("a.json", b"[1,\n2", "line 2"),
    ];
    for (name, content, cause) in refusals {
        project.write(name, content);
        project.run(&["map", "{}", "--from", name]).await.failed(2, &[name, cause]);
    }
    assert!(server.requests().is_empty());

    project.write("a.csv", "a,b;c\n1,2;3\n");
    let rows = project.run(&["map", "{c}", "--from", "a.csv", "--separator", ";"]).await.printed(0, &[]);
    assert_eq!(rows[0]["result"], "3");

    project.write("b.csv", b"a,b\r\n1,\"x\r\ny\"\r\n\r\n2,x,y\r\n3,caf\xe9\r\n4,z\r\n");
    let faults = ["line 5: the row has 3 cells and the header has 2", "line 6: the row is not UTF-8"];
    let rows = project.run(&["map", "{a}", "--from", "b.csv"]).await.printed(1, &faults);
    assert_eq!(column(&rows, "result"), json!(["1", null, null, "4"]));
    assert_eq!(rows[1]["item"], json!({"a": "2", "b": "x", "column 3": "y"}));
    assert_eq!(rows[2]["item"], json!({"a": "3", "b": "caf\u{fffd}"}));

    project.write("c.csv", "name,cost\n,EUR\nAda,1\nTotal,1\n");
    let doubts = ["line 2 has nothing in the template's fields", "line 4 looks like a row of totals"];
    assert_eq!(project.run(&["map", "Do {name}", "--from", "c.csv"]).await.printed(0, &doubts).len(), 3);

    project.write("d.json", r#"[{"first name": "Ada"}, {"name": "Bo"}]"#);
    let run = project.run(&["map", "{first name}", "--from", "d.json"]).await;
    assert_eq!(column(&run.printed(1, &["no field `first name`"]), "result"), json!(["Ada", null]));
}

#[tokio::test]
async fn quotes_that_do_not_enclose_a_cell_stay_text() {
    let server = echo().await;
    let project = Project::new(&server, "");
    let cells = ["\"Great product", "ok", "screen is 15\"", "\"Best\" ever"];
    let numbered: Vec<_> = (1..).zip(cells).map(|(id, cell)| format!("{id}\t{cell}")).collect();
    project.write("two.tsv", format!("id\ttext\n{}", numbered.join("\n")));
    project.write("one.tsv", format!("text\n{}", cells.join("\n")));
    project.write("a.csv", "id,text\n1,\"Best\" ever\n2,\"a \"\"b\"\", c\"\n");
    let lists =
        [("two.tsv", json!(cells)), ("one.tsv", json!(cells)), ("a.csv", json!([cells[3], "a \"b\", c"]))];
    for (name, expected) in lists {
        let rows = project.run(&["map", "{text}", "--from", name]).await.printed(0, &[]);
        assert_eq!(column(&rows, "result"), expected, "{name}");
    }
}

#[tokio::test]
async fn a_title_that_names_a_field_is_not_taken_for_the_header() {
    let server = echo().await;
    let project = Project::new(&server, "");
    for title in ["Name,Q3 list\n", "Name,Q3 list,\n\n", "Customer:,ACME\nName,Q3 list\n\n"] {
        project.write("a.csv", format!("{title}Name,City,Age\nAnn,Oslo,3\nBob,Rome,4\n"));
        for template in ["{name}", "{}"] {
            let rows = project.run(&["map", template, "--from", "a.csv"]).await.printed(0, &[]);
            assert_eq!(column(&rows, "item/City"), json!(["Oslo", "Rome"]), "{title} {template}");
        }
    }
    project.write("a.csv", "Name,Q3 list\nName,City\nAnn,Oslo\n");
    project
        .run(&["map", "{name}", "--from", "a.csv"])
        .await
        .failed(2, &["a title above the header on line 2"]);
}

#[tokio::test]
async fn a_field_that_no_row_has_is_one_error_about_the_template() {
    let server = echo().await;
    let project = Project::new(&server, "");
    for (format, list) in [("csv", "id,text\n1,a\n"), ("jsonl", "{\"id\": 1}\n{\"id\": 2}\n")] {
        let name = format!("list.{format}");
        project.write(&name, list);
        let cause = ["the template uses {idd}", "only: id"];
        project.run(&["map", "{idd}", "--from", &name]).await.failed(2, &cause);
        project.run(&["map", "{id}", "--check", "test {idd}", "--from", &name]).await.failed(2, &cause[..1]);
        project
            .run_with_stdin(&["map", "{idd}", "--input-format", format], list.as_bytes())
            .await
            .failed(2, &cause);
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn results_are_printed_in_columns_whose_cells_stay_text() {
    let server = ModelServer::start(|seen| match seen.task().lines().next().unwrap() {
        "a" => Answer::text(r#"{"score": -1.5, "note": "=HYPERLINK(\"x\")"}"#),
        "Sum up" => Answer::text("fine"),
        _ => Answer::text(r#"{"score": 2, "note": "\u001b[2Jtwo\nlines", "more": 1}"#),
    })
    .await;
    let project = Project::new(&server, "");
    project.write("list.csv", "name,note\na,@home\nb,x;=1\n");
    let schema = r#"{"type": "object", "properties": {"score": {}, "note": {}}, "required": ["score"]}"#;
    let map = ["map", "{name}", "--from", "list.csv", "--schema", schema, "--reduce", "Sum up", "--format"];

    let run = project.run(&[&map[..], &["csv"]].concat()).await;
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(run.succeeded().as_bytes());
    let rows: Vec<Vec<_>> =
        reader.records().map(|row| row.unwrap().iter().take(10).map(String::from).collect()).collect();
    assert_eq!(
        rows,
        [
            [
                "index",
                "name",
                "note",
                "score",
                "result.note",
                "result",
                "end_reason",
                "error",
                "checked",
                "reused"
            ],
            ["1", "a", "'@home", "-1.5", "'=HYPERLINK(\"x\")", "", "complete", "", "true", "false"],
            ["2", "b", "x;=1", "2", "\\u{1b}[2Jtwo\nlines", "{\"more\":1}", "complete", "", "true", "false"],
            ["reduce", "", "", "", "", "fine", "complete", "", "false", "false"],
        ]
    );
    assert!(run.stdout.contains("\"x;=1\""));

    let table = [
        r#"index   status    reused  name  note   score  result.note      result"#,
        r#"1       complete  yes     a     @home  -1.5   =HYPERLINK("x")"#,
        r#"2       complete  yes     b     x;=1   2      \u{1b}[2Jtwo     {"more":1}"#,
        r#"                                              lines"#,
        r#"reduce  complete  yes                                          fine"#,
    ];
    assert_eq!(project.run(&[&map[..], &["table"]].concat()).await.succeeded(), table.join("\n"));
}
