//! The last guard of a support archive.

use std::sync::LazyLock;

use fancy_regex::Regex;
use saltern_model::MASK;

/// Masks what has the form of a secret, whoever made it.
pub fn scrub(text: &str) -> String {
    static FORMS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let forms = [
            r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?s:.*?)(-----END [A-Z ]*PRIVATE KEY-----|\z)",
            r"(client-key-data[\x22\\: ]+)[A-Za-z0-9+/=]{20,}()",
            r"()eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]+()",
            r"(saltern1\.(?:op)?[0-9a-f]+\.)[A-Za-z0-9_-]+()",
            r"(AGE-SECRET-KEY-)[A-Z0-9]+()",
            r"(://[^/@: \n]+:)[^/@ \n]+(@)",
            r"((?:Bearer|Basic) )[A-Za-z0-9._~+/=-]{16,}()",
        ];
        forms.iter().map(|form| Regex::new(form).expect("the forms are fixed, and tested")).collect()
    });
    let masked = format!("${{1}}{MASK}${{2}}");
    FORMS.iter().fold(text.to_owned(), |text, form| form.replace_all(&text, masked.as_str()).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_looks_like_a_secret_is_masked_and_the_rest_stays() {
        for (text, scrubbed) in [
            (
                "a -----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY----- b",
                "a -----BEGIN EC PRIVATE KEY-----<secret>-----END EC PRIVATE KEY----- b",
            ),
            ("-----BEGIN PRIVATE KEY-----\\nMHc cut short", "-----BEGIN PRIVATE KEY-----<secret>"),
            ("client-key-data: LS0tLS1CRUdJTiBQUklWQVRF\n", "client-key-data: <secret>\n"),
            ("token=eyJhbGciOiJS.eyJhdWQiOlsi.c2ln end", "token=<secret> end"),
            ("join saltern1.3f09c2aa.AbC-d_9", "join saltern1.3f09c2aa.<secret>"),
            ("via http://ada:h0rse@proxy:3128/", "via http://ada:<secret>@proxy:3128/"),
            ("Authorization: Basic YWRhOmgwcnNlLWJhdHRlcnk=", "Authorization: Basic <secret>"),
        ] {
            assert_eq!(scrub(text), scrubbed);
        }
        let plain = "https://192.0.2.11:6443/api -----BEGIN CERTIFICATE-----\nMII\n Basic System ada@example";
        assert_eq!(scrub(plain), plain);
    }
}
