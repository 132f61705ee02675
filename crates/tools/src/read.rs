//! `file_read`.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use prentice_core::environment::{Environment, Opened};
use prentice_core::model::Image;
use prentice_core::text::text_reader;
use prentice_core::tool::{Context, Output, Tool, ToolError, ToolSpec};
use serde::Deserialize;

use crate::page::{Wanted, page};
use crate::{parse, spec};

const LARGEST_IMAGE: u64 = 10 << 20;

pub struct FileRead(pub Arc<dyn Environment>);

#[async_trait]
impl Tool for FileRead {
    fn spec(&self) -> ToolSpec {
        spec("file_read")
    }

    fn only_reads(&self, _: &str) -> bool {
        true
    }

    async fn call(&self, arguments: &str, context: &Context<'_>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            path: String,
            start: Option<usize>,
            count: Option<usize>,
            offset: Option<u64>,
        }
        let Arguments { path, start, count, offset } = parse(arguments)?;
        let wanted = Wanted { start, offset, count };
        match self.0.open(&path).await? {
            Opened::Folder(names) => page(names.join("\n").as_bytes(), &wanted, context.limit),
            Opened::File(file) => read(BufReader::new(file), &wanted, context),
        }
        .map_err(|error| ToolError::Failed(format!("cannot read {path}: {error}")))
    }
}

fn read(mut file: impl BufRead, wanted: &Wanted, context: &Context<'_>) -> io::Result<Output> {
    let kind = match file.fill_buf()? {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, 0xff, ..] => "jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
        _ => {
            let mut text = text_reader(file);
            if text.fill_buf()?.contains(&0) {
                return Err(io::Error::other(
                    "it is not text or a PNG, JPEG, GIF or WebP image; look into it with code_run",
                ));
            }
            // A page may begin or end inside a secret, so the file is masked first.
            return page(context.history.secrets.reader(text), wanted, context.limit);
        }
    };
    let mut bytes = Vec::new();
    if file.take(LARGEST_IMAGE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_IMAGE {
        return Err(io::Error::other(format!("an image can have {} MB; read a smaller copy", LARGEST_IMAGE >> 20)));
    }
    let url = format!("data:image/{kind};base64,{}", base64::prelude::BASE64_STANDARD.encode(&bytes)).into();
    Ok(Output { image: Some(Image { url }), ..Output::text(format!("A {kind} image of {} bytes.", bytes.len())) })
}
