//! The libraries that cuDNN loads at run time. From version 8 on, its main library only forwards
//! calls and loads its sub-libraries with `dlopen`, which may ignore the program's RPATH.

use crate::host::Os;

/// Returns the sub-libraries that cuDNN `major` loads for a convolution. The first contains the
/// version.
pub fn get_sublibraries(major: u32) -> &'static [&'static str] {
    match major {
        ..8 => &[],
        8 => &["cudnn_ops_infer", "cudnn_cnn_infer"],
        _ => &["cudnn_graph", "cudnn_ops", "cudnn_cnn"],
    }
}

pub fn format_file_name(os: Os, stem: &str, major: u32) -> String {
    if os == Os::Windows {
        format!("{stem}64_{major}.dll")
    } else {
        format!("lib{stem}.so.{major}")
    }
}
