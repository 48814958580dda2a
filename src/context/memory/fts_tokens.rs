//! Prepares text for FTS5's tokenizer, which folds case and accents and stems English, but splits words only at
//! spaces and punctuation.

use icu_normalizer::ComposingNormalizerBorrowed;

/// A small set of notes is not enough for word frequencies to show that these carry little meaning.
const STOP_WORDS: &str = "a about after again all also am an and any are as at be been before but by can could \
    d did do does for from had has have he her here him his how i if in into is it its just ll m me my no \
    not of on or our re s she should so some t than that the their them then there these they this those \
    to us ve was we were what when where which who why will with would you your";

/// Each character of an unspaced script is a word, and so is each pair of neighbours.
pub(super) fn of_note(text: &str) -> String {
    spaced(text, true)
}

/// A query uses only the pairs, unless a character stands alone. Stop words count only if there is nothing else.
pub(super) fn of_query(query: &str) -> String {
    let all = spaced(query, false);
    let is_stop_word =
        |word: &str| STOP_WORDS.split(' ').any(|stop_word| stop_word.eq_ignore_ascii_case(word));
    let words = all.split(|c: char| c.is_whitespace() || c.is_ascii_punctuation() || c == '’');
    let keywords: Vec<_> =
        words.filter(|word| word.contains(char::is_alphanumeric) && !is_stop_word(word)).collect();
    if keywords.is_empty() { all } else { keywords.join(" ") }
}

fn spaced(text: &str, with_singles: bool) -> String {
    if text.is_ascii() {
        return text.into();
    }
    let characters: Vec<_> = ComposingNormalizerBorrowed::new_nfkc().normalize_iter(text.chars()).collect();
    let mut words = String::with_capacity(text.len());
    for run in characters.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
        if !is_unspaced(run[0]) {
            words.extend(run);
            continue;
        }
        let singles = run.chunks(1).filter(|_| with_singles || run.len() == 1);
        for word in singles.chain(run.windows(2)) {
            words.push(' ');
            words.extend(word);
        }
        words.push(' ');
    }
    words
}

/// Korean has spaces, but joins its particles to the word.
fn is_unspaced(character: char) -> bool {
    let is_in_script = matches!(character,
        '\u{0E00}'..='\u{0EFF}' // Thai, Lao
        | '\u{3005}'..='\u{30FF}' // Kana
        | '\u{3400}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{3FFFF}' // Han
        | '\u{AC00}'..='\u{D7A3}' // Hangul
    );
    is_in_script && character.is_alphanumeric()
}
