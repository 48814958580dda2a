//! `pdf`, on files that the tests write.

use broodline::store::Memory;
use broodline::testing::ScriptedModel;
use broodline::tools::{Pdf, Workspace};
use broodline::{Agent, Reply, Supervisor, ToolStatus};
use lopdf::{Document, EncryptionState, EncryptionVersion, Object, Permissions, Stream, dictionary};
use serde_json::{Value, json};

use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;
use crate::support::rig::results;
use crate::support::{assert_contains, eventually};

async fn call(project: &Project, arguments: Value) -> Result<String, String> {
    let model = ScriptedModel::new(move |turn| {
        std::future::ready(Ok(if turn.replies() == 0 {
            Reply::call("pdf", &arguments)
        } else {
            Reply::text("done")
        }))
    });
    let agent = Agent::new(model).tool(Pdf::new(Workspace::new(project.path("work"))));
    let supervisor = Supervisor::builder(Memory::new()).agent("main", agent).start().await.unwrap();
    let session = supervisor.spawn("main", "task").await.unwrap();
    eventually("the call", session.wait()).await.unwrap();
    let (status, output) = results(&session).await.remove(0);
    if status == ToolStatus::Ok { Ok(output) } else { Err(output) }
}

async fn read(file: &[u8], pages: impl Into<Value>) -> Result<String, String> {
    let project = Project::empty();
    project.write("work/a.pdf", file);
    call(&project, json!({"path": "a.pdf", "pages": pages.into()})).await
}

fn packed(fields: lopdf::Dictionary, content: impl Into<Vec<u8>>) -> Stream {
    let mut stream = Stream::new(fields, content.into());
    stream.compress().unwrap();
    stream
}

/// A page for each drawing. All have the fonts `Plain`, `Mapped` and `Unmapped`, the image `Scan`, and
/// the forms `Stamp` and `Loop`, which draws itself.
fn document(drawings: &[impl AsRef<str>]) -> Document {
    let mut document = Document::with_version("1.5");
    let letters = "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapType 2 def \
        1 begincodespacerange <0000> <FFFF> endcodespacerange \
        3 beginbfchar <0001> <4E2D> <0002> <6587> <0003> <FB01> endbfchar \
        endcmap CMapName currentdict /CMap defineresource pop end end";
    let letters = document.add_object(packed(dictionary! {}, letters));
    let shapes = dictionary! {"Type" => "Font", "W" => vec![1.into(), vec![2_000.into()].into()]};
    let unmapped = dictionary! {
        "Type" => "Font", "Subtype" => "Type0", "Encoding" => "Identity-H", "DescendantFonts" => vec![shapes.into()],
    };
    let mut mapped = unmapped.clone();
    mapped.set("ToUnicode", letters);
    let plain = dictionary! {"Type" => "Font", "Subtype" => "Type1", "Encoding" => "WinAnsiEncoding"};
    let mut drawn =
        |kind: &str, content: &str| document.add_object(packed(dictionary! {"Subtype" => kind}, content));
    let included = dictionary! {
        "Scan" => drawn("Image", "pixels"),
        "Stamp" => drawn("Form", &saying("stamped")),
        "Loop" => drawn("Form", "/Loop Do"),
    };
    let fonts = dictionary! {"Plain" => plain, "Mapped" => mapped, "Unmapped" => unmapped};
    let tree = document.new_object_id();
    let mut page = |drawing: &str| -> Object {
        let contents = document.add_object(packed(dictionary! {}, drawing));
        document.add_object(dictionary! {"Type" => "Page", "Parent" => tree, "Contents" => contents}).into()
    };
    let pages: Vec<_> = drawings.iter().map(|drawing| page(drawing.as_ref())).collect();
    let resources = dictionary! {"Font" => fonts, "XObject" => included};
    let count = pages.len() as i64;
    document.set_object(
        tree,
        dictionary! {"Type" => "Pages", "Kids" => pages, "Count" => count, "Resources" => resources},
    );
    let root = document.add_object(dictionary! {"Type" => "Catalog", "Pages" => tree});
    document.trailer.set("Root", root);
    document
}

fn saved(mut document: Document) -> Vec<u8> {
    let mut file = Vec::new();
    document.save_to(&mut file).unwrap();
    file
}

fn saying(words: &str) -> String {
    format!("BT /Plain 10 Tf 50 700 Td ({words}) Tj ET")
}

/// Builds a PDF file that a PDF library would refuse to write. It has no index, so a reader must look for its objects.
fn by_hand(objects: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let start = ["<</Type/Catalog/Pages 2 0 R>>", "<</Type/Pages/Kids[3 0 R]/Count 1>>", "<</Type/Page>>"];
    let objects = start.map(Vec::from).into_iter().chain(objects).zip(1..);
    let body = objects.flat_map(|(object, id)| [format!("{id} 0 obj\n").into(), object, "\nendobj\n".into()]);
    ["%PDF-1.5\n".into()]
        .into_iter()
        .chain(body)
        .chain(["trailer\n<</Root 1 0 R>>\n".into()])
        .flatten()
        .collect()
}

#[tokio::test]
async fn pages_are_chosen_by_number_and_range() {
    let file = saved(document(&["one", "two", "three", "four"].map(saying)));
    let pages = |numbers: &[usize]| {
        let page =
            |number: &usize| format!("[Page {number} of 4]\n{}", ["one", "two", "three", "four"][number - 1]);
        Ok(numbers.iter().map(page).collect::<Vec<_>>().join("\n\n"))
    };
    assert_eq!(read(&file, Value::Null).await, pages(&[1, 2, 3, 4]));
    assert_eq!(read(&file, "4, 1 - 2,2").await, pages(&[1, 2, 4]));
    assert_eq!(read(&file, "3-99999999999").await, pages(&[3, 4]));
    assert_eq!(read(&file, "3-").await, pages(&[3, 4]));
    assert_eq!(read(&file, 2).await, pages(&[2]));
    assert_eq!(read(&file, [1, 3]).await, pages(&[1, 3]));
    assert_eq!(read(&file, "5").await.unwrap_err(), "a.pdf: there is no page 5: the last is 4");
    for bad in ["0", "3-1", "-2", "two"] {
        assert_contains(read(&file, bad).await.unwrap_err(), &["pages must be", "\"1-3,7\""]);
    }
}

#[tokio::test]
async fn words_and_lines_are_found_from_where_the_letters_go() {
    let drawing = "BT /Plain 10 Tf 12 TL 50 700 Td [(Ke) 30 (rned) -250.5 (words)] TJ \
        0 -12 Td (pl) Tj 10 0 Td (aced) Tj 30 0 Td (caf\\351) Tj (next) ' ET \
        q 2 0 0 2 0 0 cm BT /Mapped 10 Tf 0 100 Td <0001> Tj 20 0 Td <00020003> Tj ET Q /Stamp Do";
    let text = read(&saved(document(&[drawing])), "").await.unwrap();
    assert_eq!(text, "[Page 1 of 1]\nKerned words\nplaced café\nnext\n中文fi\nstamped");
}

#[tokio::test]
async fn letters_are_found_by_the_names_that_a_font_gives_them() {
    let mut document = document(&["BT /Own 10 Tf (\\014ne) Tj /Odd 10 Tf ( caf\\001\\002) Tj ET"]);
    let program = document.add_object(packed(dictionary! {}, "dup 12 /fi put\ncurrentfile eexec"));
    let names = vec![1.into(), "eacute".into(), "squiggle".into()];
    let fonts = dictionary! {
        "Own" => dictionary! {"Type" => "Font", "FontDescriptor" => dictionary! {"FontFile" => program}},
        "Odd" => dictionary! {"Type" => "Font", "Encoding" => dictionary! {"Differences" => names}},
    };
    let page = document.page_iter().next().unwrap();
    document.get_dictionary_mut(page).unwrap().set("Resources", dictionary! {"Font" => fonts});
    assert_contains(read(&saved(document), "").await.unwrap(), &["\nfine café\n[Some text is left out"]);
}

#[tokio::test]
async fn a_long_file_comes_in_parts_that_miss_no_page() {
    let page = |bytes| saying(&"x".repeat(bytes));
    let file = saved(document(&[20_000, 20_000, 20_000, 1, 60_000, 1].map(page)));
    let mut pages = "1-3,5-".to_owned();
    for (letters, end) in [(40_000, "3,5-6"), (20_000, "5-6"), (50_000, "6")] {
        let part = read(&file, pages).await.unwrap();
        assert_eq!(part.matches('x').count(), letters);
        assert!(part.ends_with(&format!("[For more, use pages=\"{end}\".]")));
        assert_eq!(part.contains("[This page is cut at 50000 bytes.]"), letters == 50_000);
        pages = end.into();
    }
    assert_eq!(read(&file, pages).await.unwrap(), "[Page 6 of 6]\nx");
}

#[tokio::test]
async fn a_page_says_why_it_has_no_text() {
    let mut document = document(&["/Scan Do", "", "BT /Unmapped 10 Tf <00410042> Tj ET", "lost"]);
    let lost = document.get_page_contents(document.page_iter().last().unwrap())[0];
    document.objects.remove(&lost);
    assert_eq!(
        read(&saved(document), "").await.unwrap(),
        "[Page 1 of 4]\n[No text, only images: this may be a scan, which this tool cannot read.]\n\n\
        [Page 2 of 4]\n[No text.]\n\n\
        [Page 3 of 4]\n[Some text is left out: its font does not say which letters it draws.]\n\n\
        [Page 4 of 4]\n[This page is damaged, and text may be missing.]"
    );
}

#[tokio::test]
async fn an_encrypted_file_is_read_only_if_it_opens_without_a_password() {
    let encrypted = |user_password| {
        let mut document = document(&[saying("inside")]);
        document.trailer.set("ID", vec![Object::string_literal("id"); 2]);
        let (owner_password, permissions) = ("owner", Permissions::all());
        let version = EncryptionVersion::V2 {
            document: &document,
            owner_password,
            user_password,
            key_length: 128,
            permissions,
        };
        document.encrypt(&EncryptionState::try_from(version).unwrap()).unwrap();
        saved(document)
    };
    assert_eq!(read(&encrypted(""), "").await.unwrap(), "[Page 1 of 1]\ninside");
    assert_contains(read(&encrypted("user"), "").await.unwrap_err(), &["encrypted", "password"]);
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_refused_with_the_cause() {
    assert_eq!(read(b"", "").await.unwrap_err(), "a.pdf: this is not a PDF file");
    let file = saved(document(&[saying("whole")]));
    assert_contains(read(&file[..200], "").await.unwrap_err(), &["a.pdf: this PDF is damaged"]);

    let project = Project::empty();
    project.write("outside.pdf", &file);
    project.write("work/huge.pdf", &file);
    std::fs::File::options()
        .write(true)
        .open(project.path("work/huge.pdf"))
        .unwrap()
        .set_len(1 << 32)
        .unwrap();
    assert_contains(
        call(&project, json!({"pdf": "huge.pdf"})).await.unwrap_err(),
        &["limit of 67108864 bytes"],
    );
    assert_contains(
        call(&project, json!({"pdf": "../outside.pdf"})).await.unwrap_err(),
        &["outside the workspace"],
    );
}

#[tokio::test]
async fn a_page_that_inflates_or_draws_itself_spoils_no_other() {
    let file = saved(document(&[" ".repeat(9 << 20), "/Loop Do".into(), saying("sound")]));
    let note = "[This page is too complex to be read in full.]";
    assert_eq!(
        read(&file, "").await.unwrap(),
        format!("[Page 1 of 3]\n{note}\n\n[Page 2 of 3]\n{note}\n\n[Page 3 of 3]\nsound")
    );
}

#[tokio::test]
async fn objects_that_inflate_are_refused_alone_and_in_sum() {
    for (bytes, count) in [(9 << 20, 1), (7 << 20, 55)] {
        let content = packed(dictionary! {}, format!("999 0 ({})", "x".repeat(bytes))).content;
        let fields = format!("<</Type/ObjStm/N 1/First 6/Filter/FlateDecode/Length {}>>", content.len());
        let stream = [fields.as_bytes(), b"stream\n", &content, b"\nendstream"].concat();
        assert_contains(
            read(&by_hand(vec![stream; count]), "").await.unwrap_err(),
            &["too large or too complex"],
        );
    }
}

#[tokio::test]
async fn a_chain_of_lengths_does_not_overflow_the_stack() {
    let chain = |links: usize| {
        let link = |id| format!("<</Len#67th {} 0 R>>stream\nx\nendstream", id + 1).into();
        // Ends the parse as soon as the first link has been followed to the end.
        let bomb = packed(dictionary! {}, " ".repeat(9 << 20)).content;
        let fields = format!("<</Type/ObjStm/Filter/FlateDecode/Length {}>>stream\n", bomb.len());
        let start = [link(5), [fields.as_bytes(), &bomb, b"\nendstream"].concat()];
        by_hand(start.into_iter().chain((6..links).map(link)))
    };
    for links in [20_000, 60_000] {
        assert_contains(read(&chain(links), "").await.unwrap_err(), &["too large or too complex"]);
    }
}

#[tokio::test]
async fn a_page_tree_that_holds_itself_or_claims_too_many_pages_is_read() {
    let mut document = document(&[saying("only")]);
    let id = document.catalog().unwrap().get(b"Pages").unwrap().as_reference().unwrap();
    let tree = document.get_dictionary_mut(id).unwrap();
    tree.set("Count", 1_i64 << 40);
    tree.get_mut(b"Kids").unwrap().as_array_mut().unwrap().push(id.into());
    assert_contains(
        read(&saved(document), 1).await.unwrap(),
        &["of its 1099511627776 pages were found", "]\nonly"],
    );
}

#[tokio::test]
async fn the_command_line_parses_in_a_process_of_its_own() {
    let server = ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[("pdf", json!({"path": seen.task(), "pages": 2}))]),
        _ => Answer::text(seen.last()),
    })
    .await;
    let project = Project::new(&server, "");
    project.write("a.pdf", saved(document(&[saying("one"), saying("two")])));
    assert_eq!(project.run(&["run", "a.pdf"]).await.succeeded(), "[Page 2 of 2]\ntwo");
    assert_contains(
        project.run(&["run", "broodline.toml"]).await.succeeded(),
        &["not a PDF file", "exit status: 1"],
    );
}
