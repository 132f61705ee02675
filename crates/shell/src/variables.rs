//! The environment that commands get: an allow-list, so that no key is inherited.

use std::collections::BTreeMap;
use std::path::Path;

pub type Variables = BTreeMap<String, String>;

const KEPT: &str = "PATH HOME USER LOGNAME SHELL LANG LANGUAGE TZ \
    SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO PIP_CERT \
    RUSTUP_HOME RUSTUP_TOOLCHAIN PYENV_ROOT PYENV_VERSION VIRTUAL_ENV CONDA_PREFIX PYTHONPATH NVM_DIR NODE_PATH \
    JAVA_HOME GOROOT LD_LIBRARY_PATH PKG_CONFIG_PATH GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL";
const PROXIES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy";
const SERVICES: &str =
    "SSH_AUTH_SOCK DOCKER_HOST DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS XDG_RUNTIME_DIR";

const FIXED: [(&str, &str); 7] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
];

/// Package managers write to the home folder unless these send them elsewhere.
const CACHES: [(&str, &str); 8] = [
    ("XDG_CACHE_HOME", "xdg"),
    ("CARGO_HOME", "cargo"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", "gradle"),
    ("npm_config_cache", "npm"),
    ("PNPM_HOME", "pnpm"),
    ("YARN_GLOBAL_FOLDER", "yarn"),
    ("PIP_CACHE_DIR", "pip"),
];

/// Whether every command gets a variable of this name.
pub fn is_reserved(name: &str) -> bool {
    KEPT.split_whitespace().chain(FIXED.map(|(name, _)| name)).chain(["TMPDIR"]).any(|reserved| reserved == name)
}

/// `policy` is `None` outside the sandbox, and `extra` names more variables to pass on.
pub fn for_command(policy: Option<&crate::Policy>, extra: &[String], temp: &Path) -> Variables {
    let proxies = if policy.is_none_or(|policy| policy.network) { PROXIES } else { "" };
    let services = if policy.is_none_or(|policy| policy.localhost) { SERVICES } else { "" };
    let names: Vec<_> = [KEPT, proxies, services].iter().flat_map(|names| names.split_whitespace()).collect();
    let inherited =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut variables: Variables = FIXED.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    variables.insert("LANG".into(), "C.UTF-8".into());
    variables.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into());
    variables.extend(
        inherited.filter(|(name, _)| names.contains(&name.as_str()) || name.starts_with("LC_") || extra.contains(name)),
    );
    variables.insert("TMPDIR".into(), temp.display().to_string());
    variables
}

/// Points package managers at `cache`, while they still see the user's own settings and packages.
pub fn use_cache(variables: &mut Variables, cache: &Path, home: &Path) {
    variables.extend(CACHES.iter().map(|(name, folder)| ((*name).into(), cache.join(folder).display().to_string())));
    let mut append = |name: &str, folders: &mut dyn Iterator<Item = std::path::PathBuf>| {
        let all: Vec<_> =
            variables.remove(name).into_iter().chain(folders.map(|folder| folder.display().to_string())).collect();
        variables.extend((!all.is_empty()).then(|| (name.into(), all.join(":"))));
    };
    append("PATH", &mut ["python/bin", "cargo/bin", "go/bin"].iter().map(|folder| cache.join(folder)));
    // Moving Python's user folder hides the real one. Its version is known only if there is just one.
    let sites: Vec<_> = crate::files::entries(&home.join(".local/lib"))
        .map(|lib| lib.join("site-packages"))
        .filter(|site| site.is_dir())
        .collect();
    if sites.len() <= 1 {
        append("PYTHONPATH", &mut sites.into_iter());
        variables.insert("PYTHONUSERBASE".into(), cache.join("python").display().to_string());
    }
}

/// Makes `cache`, with a link to the user's Cargo settings, which may name a registry mirror.
pub fn make_cache(cache: &Path, home: &Path) -> std::io::Result<()> {
    if !cache.exists() {
        std::fs::create_dir_all(cache.join("cargo"))?;
        let cargo = std::env::var_os("CARGO_HOME").map_or_else(|| home.join(".cargo"), Into::into);
        let _ = std::os::unix::fs::symlink(cargo.join("config.toml"), cache.join("cargo/config.toml"));
    }
    Ok(())
}

/// The encoding that the locale tells commands to print in.
pub(crate) fn encoding(variables: &Variables) -> &'static encoding_rs::Encoding {
    let locale =
        ["LC_ALL", "LC_CTYPE", "LANG"].iter().find_map(|name| variables.get(*name).filter(|value| !value.is_empty()));
    let charset = locale.and_then(|locale| locale.split(['.', '@']).nth(1)).unwrap_or_default().to_lowercase();
    // Locales spell these as the WHATWG labels do not.
    let label = charset
        .replace("cp949", "euc-kr")
        .replace("cp936", "gbk")
        .replace("euckr", "euc-kr")
        .replace("eucjp", "euc-jp");
    encoding_rs::Encoding::for_label(label.as_bytes()).unwrap_or(encoding_rs::UTF_8)
}
