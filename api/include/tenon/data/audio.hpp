// WAV and FLAC files, with torchaudio's conventions. docs/data.md has the limits.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::data {

/// A sound, and its frames per second. A frame is one sample of each channel.
struct Audio {
    Tensor waveform;
    std::int64_t sample_rate = 0;
};

/// Options of `read_audio`.
struct ReadAudioOptions {
    /// The first frame, and how many at most; -1 is all that follow.
    std::int64_t frame_offset = 0;
    std::int64_t num_frames = -1;
    /// If false, a WAV file of integers gives them as they are stored, 24 bits at the top of an i32.
    bool normalize = true;
    /// `[channels, frames]`, or else `[frames, channels]`.
    bool channels_first = true;
};

/// Reads a WAV or FLAC file into an f32 CPU tensor, with the range of integer samples scaled to [-1, 1).
Audio read_audio(const std::string& path, const ReadAudioOptions& options = {});

/// Options of `write_audio`.
struct WriteAudioOptions {
    bool channels_first = true;
    /// 16 or 24 for integers, to whose range samples are clipped, or 32 for floats. By default 32 in WAV and 16 in
    /// FLAC.
    std::optional<int> bits_per_sample = {};
};

/// Writes floats from any device, atomically, as WAV or FLAC by the ending of the name.
void write_audio(const Tensor& waveform, std::int64_t sample_rate, const std::string& path,
                 const WriteAudioOptions& options = {});

}  // namespace tenon::data
#pragma GCC visibility pop
