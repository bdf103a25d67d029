unsafe extern "C" {
    safe fn cudnnGetVersion() -> usize;
    safe fn cudnnGetCudartVersion() -> usize;
}

fn main() {
    println!("cuDNN {}, for CUDA {}", cudnnGetVersion(), cudnnGetCudartVersion());
}
