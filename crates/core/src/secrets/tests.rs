use proptest::prelude::*;

use super::*;

const KNOWN: &str = "plain words \"only\"";

fn secrets() -> Secrets {
    Secrets::new(b"salt".into(), [("MINE".into(), KNOWN.into())].into())
}

/// With `*` for each placeholder.
fn starred(text: &str) -> String {
    let masked = secrets().mask(text);
    let mut parts = masked.split(OPEN);
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| format!("{text}*{}", part.split_once(']').unwrap().1))
}

#[test]
fn keys_and_passwords_are_masked_however_they_are_written() {
    // Each secret stands between ‹ and ›.
    for marked in [
        "use ‹sk-abcdefghij0123456789›, or ‹sk-ant-api03-aB3dEf6hIj9kLm2n_Op5›.",
        "\u{1b}[1m‹ghp_abcdefghijklmnopqrstuvwxyzABCD›\u{1b}[0m and \\n‹AKIAQ3EGRT5YB7N2MWXZ›",
        "The password for staging is ‹hunter2›.",
        "PGPASSWORD=‹correcthorse› psql --password ‹tr0ub4dor›",
        "export DB_PASS='‹p a(s)$ 1›'\r\nSECRET_KEY_BASE=‹9f86d081884c7d659a2f›\r\nSTRIPE_KEY=‹made-up-key-value›",
        "aws_secret_access_key = ‹wJalrXUtnFEMI/K7MDENG/bPxRfiCYzq81kLmno›",
        r#"{"apiKey": "‹a1b2c3d4e5›", "password":"‹letmein›", "log": "{\"token\":\"‹f00dfeed99›\"}"}"#,
        "db:\n  password: ‹correcthorse›\n  user: app",
        "postgres://app:‹s3c@ret›@db/x and https://x.io/?token=‹a1b2c3d4e5›&page=2",
        "Authorization: Basic ‹YWRtaW46b3BlbnNlc2FtZQ==›\ncurl -H 'X: Bearer ‹abc123def456›'",
        r#"<password>‹Zq8fhw›</password> <add key="ApiKey" value="‹Zq8fhw73kd›"/> <key>Password</key><string>‹Zq9fhw›</string>"#,
        "machine a login bob password ‹Zq8fhw73›\nENV DB_PASSWORD ‹Zq8fhw74›\nrequirepass ‹Zq8fhw75›\n_auth=‹Ym9iOlpxOGZodw==›",
        "A_PASSWORD=‹ab;Zq8,f(h)&w›\nB_PASSWORD=‹$Zq8fhw›\nC_PASSWORD=‹.Xk29fj›\npassword=‹한글1234›\nGITHUB_TOKEN_WORK=‹Zq8fhw73kdPq›",
        r#"{"password": "‹Zq8f\"hw\\73›", "apiKeys": ["‹Zq8fhw73kdPq›"], "pass": "‹Zq8fhw73kdPr›", "api_key": "‹test-key-12345›"}"#,
        "- name: DB_PASSWORD\n  value: ‹Zq8fhw›\nsecret: |\n  ‹Zq8fhw73kdPq›\npassword: ‹MyDogRex›\nclient-key-data: ‹LS0tLS1CRUdJTiBSU0E1›",
        r#"define('DB_PASSWORD', '‹Zq8fhw›'); const API_KEY: &str = "‹Zq8fhw73›"; setPassword("‹Zq9fhw›") **Password:** ‹Zq7fhw›"#,
        "Server=x;Pwd=‹Zq8fhw73kd›; curl -u bob:‹Zq8fhw› x; mysql -uroot -p‹Zq9fhw›; WITH PASSWORD '‹Zq7fhw›'",
        "Set the password to ‹Zq8fhw›. DB 비밀번호를 ‹Zq9fhw›로, API 키: ‹Zq8fhw73kd›, \u{1b}[31mPASSWORD\u{1b}[m\u{1b}[K=‹Zq7fhw›",
        "비밀번호는 ‹1234›야, my PIN is ‹4821›",
        "bot123456789:‹AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw›/getMe ‹eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl›.",
        "DB_TOKEN=‹a1b2c3d4e5›, and later just ‹a1b2c3d4e5›",
        r#"‹plain words "only"›, ‹plain words \"only\"›, ‹plain%20words%20%22only%22›, ‹cGxhaW4gd29yZHMgIm9ubHki›"#,
        "-----BEGIN RSA PRIVATE KEY-----\n‹MIIEowIBAAKCAQEAx3k9Zq0TfLr8wYb2Nc5VhJd7GmPs1UeAoKi4XtBv6RnCyWl›\n‹Qz8HgEjD›\n-----END RSA PRIVATE KEY-----\nok",
        r#""-----BEGIN PRIVATE KEY-----\n‹MIIEowIBAAKCAQEAx3k9Zq0TfLr8wYb2Nc5VhJd7GmPs1UeAoKi4XtBv6RnCyWl›\n-----END PRIVATE KEY-----\n""#,
        "  26\t‹MIIEowIBAAKCAQEAx3k9Zq0TfLr8wYb2Nc5VhJd7GmPs1UeAoKi4XtBv6RnCyWl›\n  27\t-----END OPENSSH PRIVATE KEY-----",
    ] {
        let expected: String = marked.split(['‹', '›']).enumerate().map(|(at, part)| [part, "*"][at % 2]).collect();
        assert_eq!(starred(&marked.replace(['‹', '›'], "")), expected);
    }
}

#[test]
fn code_that_speaks_of_secrets_is_untouched() {
    for text in [
        "MAX_TOKENS=5 and Bearer ${KEY}, max_tokens: 128000, Authorization: Bearer YOUR_API_KEY",
        "The password is in .env; the token limit is 128000. A password is required.",
        "The API key is OPENAI_API_KEY, and password = $DB_PASSWORD",
        "let token = lexer.next_token(); password: String, api_key: Option<&str>, secret: &[u8; 32]",
        "connect(password=password, token=args.token2, key=sha256)\npassword = getpass()\nif password == 'a1b2'",
        "password: string;\npassword1 = password2\n\"password\": \"Enter your password\"",
        "PASSWORD_FILE=/run/secrets/db1 TOKEN_URL=https://a.io/oauth2 API_KEY=your-api-key-here PWD=/home/u1",
        r#"{"next_page_token": "CAESBk1ha2U5", "eos_token": "<|im_end|>", "key": "user12345", "pin": "v1.2.3"}"#,
        "task-1234567890abcdefghij, .sk-folding-cube-spinner-big, npm_config_cache_folder_for_this_project",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, https://user:password@host:8080/a@b, first_pass = 1000",
        "if text.starts_with(\"-----BEGIN PRIVATE KEY-----\") { return ParsePrivateKeyFromText(text); }",
        r#"token_encoding = "cl100k_base", render_pass = "forward", password_policy = "strict", PASSWORD_ITERATIONS=600000"#,
        r#"pw = input("Password: ").strip() + "x"; "password_error": "Please enter a value", password: "required|min:8""#,
        "let password = credentials\ntoken = sha256_digest\nprivate_key: Ed25519PrivateKey\n_lib.sk_X509_NAME_new_null()",
        "The token is base64-encoded, and a password is 8-20 chars. Use password argon2_hash, pass 1234 to it. <password>${PW}</password>",
        "password=[secret:0123abcd] postgres://app:[secret:MINE]@db",
    ] {
        assert_eq!(secrets().mask(text), text);
    }
}

#[test]
fn a_placeholder_is_restored_or_refused() {
    let file = format!("A_TOKEN=a1b2c3d4e5\n{KNOWN}\n");
    let masked = secrets().mask(&file);
    assert_eq!(secrets().reveal(&masked, file.as_bytes()).unwrap(), file);
    assert!(secrets().reveal(&masked, b"").unwrap_err().contains("not at hand"));
    assert!(secrets().reveal("[secret:MINE]", b"").unwrap_err().contains("access secret:MINE"));
    assert_eq!(
        secrets().reveal("[secret:0123abcd] [secret:NAME]", b"[secret:0123abcd]").unwrap(),
        "[secret:0123abcd] [secret:NAME]"
    );
    let known = secrets();
    let disguised = known.mask("cGxhaW4gd29yZHMgIm9ubHki");
    assert!(
        known.reveal(&disguised, b"").is_err()
            && known.reveal("[secret:MINE]", format!("[secret:MINE] {KNOWN}").as_bytes()).is_err()
    );
    assert_eq!(Secrets::new(vec![], [("PW".into(), "test".into())].into()).mask("latest test"), "latest [secret:PW]");
    assert!(secrets().variables("echo $SECRET_0123abcd > .env").is_err());
}

fn text() -> impl Strategy<Value = String> {
    let cue = "password=|token is |sk-|://a:|-----BEGIN PRIVATE KEY-----\n|-----END PRIVATE KEY|plain words \"only\"";
    proptest::string::string_regex(&format!("({cue}|[a-zA-Z0-9]{{9,45}}|[ \n\"'@:=\\\\한😀<>&,(\x1b\\[]){{0,14}}"))
        .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn masking_hides_a_known_value_and_can_be_undone(text in text()) {
        let masked = secrets().mask(&text);
        prop_assert!(!masked.contains(KNOWN));
        prop_assert_eq!(secrets().reveal(&masked, text.as_bytes()).unwrap(), text);
    }

    #[test]
    fn a_known_value_is_masked_wherever_it_is_split(text in text(), size in 1..30usize) {
        let (mut sieve, mut veil, mut sieved, mut veiled) = (secrets().sieve(), secrets().veil(), Vec::new(), String::new());
        for piece in text.as_bytes().chunks(size) {
            sieved.extend([sieve.push(piece), sieve.flush(false)].concat());
        }
        sieved.extend(sieve.flush(true));
        prop_assert!(!String::from_utf8(sieved).unwrap().contains(KNOWN));
        Vec::from_iter(text.chars()).chunks(size).for_each(|piece| veiled += &veil.push(&String::from_iter(piece)));
        prop_assert_eq!(veiled + &veil.flush(), secrets().mask_known(&text));
    }
}

#[test]
fn a_long_stream_is_masked_as_the_whole_would_be() {
    let text: String = (0..20_000).map(|n| format!("line {n}: 한 password=pw{} {KNOWN}\n", n % 7 + 100)).collect();
    let mut streamed = String::new();
    let source = std::io::BufReader::with_capacity(4099, text.as_bytes());
    std::io::Read::read_to_string(&mut secrets().reader(source), &mut streamed).unwrap();
    assert!(streamed == secrets().mask(&text) && !streamed.contains("=pw"));
}
