use prentice_core::tool::ToolSpec;
pub fn tools() -> Vec<ToolSpec> {
    vec![]
}
