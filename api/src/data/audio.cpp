// WAV and FLAC files, through libsndfile.
#include <tenon/data/audio.hpp>
#include <tenon/ops/create.hpp>

#include <sndfile.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "data/files/letter_case.hpp"
#include "io/atomic_file.hpp"
#include "io/stored_type.hpp"
#include "io/system_library.hpp"

#define SOUND(function) TENON_SYSTEM_FUNCTION(TENON_SNDFILE_SONAME, function)

namespace tenon::data {
namespace {

/// Over all channels, in one call.
constexpr std::int64_t most_samples = 1 << 30;
/// Memory is taken a piece at a time, as the file turns out to have the samples that it claims.
constexpr std::int64_t samples_per_piece = 1 << 18;
/// A writer that cannot go back to the header, as into a pipe, leaves a length of about 2^31 or 2^32 there.
constexpr std::uint32_t lowest_placeholder_length = 0x7FFF0000;

/// How samples are stored.
struct Encoding {
    int subtype;
    /// 0 where samples have no bytes of their own.
    int bytes;
    /// For those that can be had as they are stored, the type and its bits.
    const char* integer_type = nullptr;
    int integer_bits = 0;
};

constexpr Encoding encodings[] = {
    {SF_FORMAT_PCM_U8, 1, "uint8", 8},
    {SF_FORMAT_PCM_16, 2, "int16", 16},
    {SF_FORMAT_PCM_24, 3, "int32", 32},
    {SF_FORMAT_PCM_32, 4, "int32", 32},
    {SF_FORMAT_PCM_S8, 1},
    {SF_FORMAT_FLOAT, 4},
    {SF_FORMAT_DOUBLE, 8},
    {SF_FORMAT_ULAW, 1},
    {SF_FORMAT_ALAW, 1},
    {SF_FORMAT_IMA_ADPCM, 0},
    {SF_FORMAT_MS_ADPCM, 0},
};

/// A file in memory, which libsndfile reads or writes.
class SoundFile {
public:
    SF_INFO info;

    /// To read `content`, or with a format in `wanted`, to write.
    explicit SoundFile(std::string_view content, const SF_INFO& wanted = {}) : info(wanted), content_(content) {
        SF_VIRTUAL_IO calls{length, seek, read, write, tell};
        // Why opening failed is kept in one variable for all threads.
        static std::mutex opening;
        const std::lock_guard lock(opening);
        handle_.reset(SOUND(sf_open_virtual)(&calls, info.format == 0 ? SFM_READ : SFM_WRITE, &info, this));
        if (!handle_) fail("libsndfile cannot open it: ", SOUND(sf_strerror)(nullptr));
    }

    SNDFILE* handle() const { return handle_.get(); }

    /// `meaning` is what an error of the last call would mean.
    void check(const char* meaning) const {
        if (SOUND(sf_error)(handle()) != 0) fail(meaning, ": ", SOUND(sf_strerror)(handle()));
    }

    /// Closes it, and gives what was written.
    std::string_view finish() {
        handle_.reset();
        return content_;
    }

private:
    static SoundFile& self(void* file) { return *static_cast<SoundFile*>(file); }
    static sf_count_t length(void* file) { return std::ssize(self(file).content_); }
    static sf_count_t tell(void* file) { return self(file).at_; }

    static sf_count_t seek(sf_count_t offset, int whence, void* file) {
        const sf_count_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(file) : length(file);
        if (__builtin_add_overflow(base, offset, &offset) || offset < 0) return -1;
        return self(file).at_ = offset;
    }

    static sf_count_t read(void* target, sf_count_t count, void* file) {
        if (tell(file) >= length(file) || count <= 0) return 0;
        count = static_cast<sf_count_t>(self(file).content_.copy(static_cast<char*>(target), count, tell(file)));
        self(file).at_ += count;
        return count;
    }

    static sf_count_t write(const void* source, sf_count_t count, void* file) try {
        std::string& written = self(file).written_;
        written.resize(std::max(length(file), tell(file) + count));
        std::memcpy(&written[tell(file)], source, count);
        self(file).content_ = written;
        self(file).at_ += count;
        return count;
    } catch (const std::bad_alloc&) {
        return 0;
    }

    std::string written_;
    std::string_view content_;
    sf_count_t at_ = 0;
    std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> handle_{nullptr, SOUND(sf_close)};
};

/// Keeps libsndfile's many other parsers away from the file.
void require_wav_or_flac(std::string_view bytes) {
    // Some taggers put ID3 in front of FLAC. Its length is in four digits of 7 bits.
    if (bytes.starts_with("ID3") && bytes.size() > 10) {
        std::size_t length = 0;
        for (const char digit : bytes.substr(6, 4)) length = length << 7 | (digit & 127);
        bytes.remove_prefix(std::min(10 + length, bytes.size()));
    }
    const bool is_riff = bytes.starts_with("RIFF") || bytes.starts_with("RIFX") || bytes.starts_with("RF64");
    if (bytes.starts_with("fLaC") || (is_riff && bytes.size() >= 12 && bytes.substr(8, 4) == "WAVE")) return;
    fail("it is not a WAV or FLAC file");
}

const Encoding& encoding_of(const SF_INFO& info) {
    for (const Encoding& encoding : encodings) {
        if (encoding.subtype == (info.format & SF_FORMAT_SUBMASK)) return encoding;
    }
    fail("its samples are not PCM, floats, A-law, mu-law or ADPCM");
}

/// A little-endian field of a header, or as much of it as there is.
std::uint64_t number_at(std::string_view bytes, std::size_t start, std::size_t count) {
    std::uint64_t number = 0;
    bytes.copy(reinterpret_cast<char*>(&number), count, std::min(start, bytes.size()));
    return number;
}

/// Where a WAV file and its header disagree, libsndfile would give the fewer frames, and say nothing.
void require_whole_wav(const SoundFile& file, std::string_view bytes) {
    SF_CHUNK_INFO chunk{.id = "data", .id_size = 4, .datalen = 0, .data = nullptr};
    const SF_CHUNK_ITERATOR* found = SOUND(sf_get_chunk_iterator)(file.handle(), &chunk);
    if (found == nullptr || SOUND(sf_get_chunk_size)(found, &chunk) != 0) return;
    const bool is_rf64 = bytes.starts_with("RF64");
    if (!is_rf64 && chunk.datalen >= lowest_placeholder_length) return;
    const std::uint64_t claimed = is_rf64 ? number_at(bytes, 28, 8) : chunk.datalen;
    const auto frames = static_cast<std::uint64_t>(file.info.frames);
    const std::uint64_t frame_bytes = std::uint64_t(encoding_of(file.info).bytes) * file.info.channels;
    if (frame_bytes > 0 ? claimed / frame_bytes > frames : claimed > bytes.size())
        fail("it is truncated: its samples need ", claimed, " bytes, and the file ends before them");
    if (frames == 0 && 8 + number_at(bytes, 4, 4) < bytes.size())
        fail("its header was never finished: it claims no samples, but the file has ", bytes.size(), " bytes");
}

/// Up to `count` frames, as `[frames, channels]`: f32, or i32 with the stored bits at the top.
Tensors read_pieces(const SoundFile& file, std::int64_t count, DType dtype) {
    const std::int64_t channels = file.info.channels;
    Tensors pieces;
    for (std::int64_t done = 0;;) {
        const std::int64_t wanted = std::min(count - done, samples_per_piece / channels);
        const Tensor piece = empty({wanted, channels}, {.dtype = dtype, .device = Device::cpu()});
        void* samples = piece.array().own_address();
        const std::int64_t got = dtype == DType::f32
                                     ? SOUND(sf_readf_float)(file.handle(), static_cast<float*>(samples), wanted)
                                     : SOUND(sf_readf_int)(file.handle(), static_cast<int*>(samples), wanted);
        file.check("it is truncated or damaged");
        pieces.push_back(piece.narrow(0, 0, got));
        done += got;
        if (got < wanted || done == count) return pieces;
    }
}

/// Takes samples from the top of their i32 to the range in which they are stored.
Tensor as_stored(const Tensor& samples, const Encoding& encoding) {
    const int zero = encoding.subtype == SF_FORMAT_PCM_U8 ? 128 : 0;
    for (std::int32_t& sample : samples.span<std::int32_t>()) sample = (sample >> (32 - encoding.integer_bits)) + zero;
    return samples.to(internal::stored_type(encoding.integer_type).value().dtype);
}

Tensor read_waveform(const SoundFile& file, const ReadAudioOptions& options) {
    const SF_INFO& info = file.info;
    const Encoding& encoding = encoding_of(info);
    const bool is_flac = (info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
    const bool keeps_integers = !options.normalize && !is_flac && encoding.integer_type != nullptr;
    // A FLAC stream need not say how long it is.
    const bool has_length = info.frames != SF_COUNT_MAX;
    const std::int64_t most_frames = most_samples / info.channels;
    std::int64_t count = std::max<std::int64_t>(info.frames - options.frame_offset, 0);
    if (options.num_frames >= 0) count = std::min(count, options.num_frames);
    const auto require_within_limit = [&](std::int64_t frames) {
        if (frames > most_frames)
            fail("it has more than ", most_samples, " samples, which is the limit; read parts with `num_frames`");
    };
    if (has_length) require_within_limit(count);
    if (count > 0 && options.frame_offset > 0 && SOUND(sf_seek)(file.handle(), options.frame_offset, SEEK_SET) < 0)
        fail("it is truncated or damaged: frame ", options.frame_offset, " cannot be found");

    const Tensors pieces =
        read_pieces(file, std::min(count, most_frames + 1), keeps_integers ? DType::i32 : DType::f32);
    std::int64_t frames = 0;
    for (const Tensor& piece : pieces) frames += piece.size(0);
    require_within_limit(frames);
    if (has_length && frames < count) fail("it is truncated: it ends after ", frames, " of ", count, " frames");

    const Shape shape = options.channels_first ? Shape{info.channels, frames} : Shape{frames, info.channels};
    const Tensor waveform = empty(shape, {.dtype = pieces[0].dtype(), .device = Device::cpu()});
    const Tensor by_frame = options.channels_first ? waveform.t() : waveform;
    std::int64_t at = 0;
    for (const Tensor& piece : pieces)
        by_frame.narrow(0, std::exchange(at, at + piece.size(0)), piece.size(0)).copy_(piece);
    return keeps_integers ? as_stored(waveform, encoding) : waveform;
}

int format_for(const std::string& path, std::optional<int> bits_per_sample) {
    const std::string name = internal::folded(path);
    const bool is_flac = name.ends_with(".flac");
    if (!is_flac && !name.ends_with(".wav")) fail("the name must end in .wav or .flac");
    const int bits = bits_per_sample.value_or(is_flac ? 16 : 32);
    const int container = is_flac ? SF_FORMAT_FLAC : SF_FORMAT_WAV;
    if (bits == 16 || bits == 24) return container | (bits == 16 ? SF_FORMAT_PCM_16 : SF_FORMAT_PCM_24);
    if (bits != 32 || is_flac) fail("bits_per_sample must be 16, 24, or for WAV 32, and not ", bits);
    return container | SF_FORMAT_FLOAT;
}

}  // namespace

Audio read_audio(const std::string& path, const ReadAudioOptions& options) {
    return named(path, [&] {
        if (options.frame_offset < 0 || options.num_frames < -1)
            fail("frame_offset is ", options.frame_offset, " and num_frames ", options.num_frames,
                 ", but they start at 0 and at -1");
        const internal::FileBytes content = internal::map_file(path);
        require_wav_or_flac(content.bytes);
        const SoundFile file(content.bytes);
        require_whole_wav(file, content.bytes);
        return Audio{read_waveform(file, options), file.info.samplerate};
    });
}

void write_audio(const Tensor& waveform, std::int64_t sample_rate, const std::string& path,
                 const WriteAudioOptions& options) {
    named(path, [&] {
        if (waveform.dim() != 2 || !is_floating(waveform.dtype()) || waveform.numel() == 0 ||
            waveform.numel() >= most_samples)
            fail("the waveform must be floats with two axes and 1 to 2^30 - 1 samples, not ", waveform.dtype(), " ",
                 waveform.shape());
        if (sample_rate < 1 || sample_rate > INT32_MAX) fail("the sample rate cannot be ", sample_rate);
        const Tensor host = waveform.detach().to(DType::f32).cpu();
        const Tensor frames = (options.channels_first ? host.t() : host).contiguous();
        SF_INFO info{};
        info.samplerate = static_cast<int>(sample_rate);
        info.channels = static_cast<int>(frames.size(1));
        info.format = format_for(path, options.bits_per_sample);
        if (SOUND(sf_format_check)(&info) == 0) fail("the format cannot hold ", info.channels, " channels");
        const std::span<const float> samples = frames.span<const float>();
        if ((info.format & SF_FORMAT_SUBMASK) != SF_FORMAT_FLOAT &&
            std::ranges::any_of(samples, [](float x) { return x != x; }))
            fail("the waveform has NaN, which integer samples cannot hold");

        SoundFile file({}, info);
        SOUND(sf_command)(file.handle(), SFC_SET_CLIPPING, nullptr, SF_TRUE);
        // That chunk has the time in it.
        SOUND(sf_command)(file.handle(), SFC_SET_ADD_PEAK_CHUNK, nullptr, SF_FALSE);
        const std::int64_t written = SOUND(sf_writef_float)(file.handle(), samples.data(), frames.size(0));
        file.check("cannot encode it");
        if (written < frames.size(0)) throw OutOfMemory("there is not enough memory to encode it");
        internal::write_atomically(path, file.finish());
    });
}

}  // namespace tenon::data
