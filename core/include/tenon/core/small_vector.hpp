// Two light containers for shapes and operand lists, which keep the heap out of an op's fast path.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <utility>

#pragma GCC visibility push(default)
namespace tenon {

/// A vector that holds up to `Inline` elements without allocating.
template <class T, std::size_t Inline>
class SmallVector {
public:
    using value_type = T;
    using iterator = T*;
    using const_iterator = const T*;

    SmallVector() {}  // not defaulted, so that `{}` does not zero the buffer
    SmallVector(const SmallVector& other) { append(other); }
    SmallVector(SmallVector&& other) noexcept { take(other); }

    SmallVector(std::initializer_list<T> elements) { append(elements); }

    SmallVector& operator=(SmallVector other) noexcept {
        release();
        take(other);
        return *this;
    }

    ~SmallVector() { release(); }

    std::size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    T* data() { return data_; }
    const T* data() const { return data_; }
    T* begin() { return data_; }
    T* end() { return data_ + size_; }
    const T* begin() const { return data_; }
    const T* end() const { return data_ + size_; }
    T& operator[](std::size_t index) { return data_[index]; }
    const T& operator[](std::size_t index) const { return data_[index]; }
    T& back() { return data_[size_ - 1]; }
    const T& back() const { return data_[size_ - 1]; }

    void push_back(T element) {
        if (size_ == capacity_) grow();
        std::construct_at(data_ + size_, std::move(element));
        ++size_;
    }

    void pop_back() { std::destroy_at(data_ + --size_); }

    template <class Range>
    void append(const Range& elements) {
        for (const auto& element : elements) push_back(element);
    }

    void resize(std::size_t size, const T& filler = T()) {
        while (size_ > size) pop_back();
        while (size_ < size) push_back(filler);
    }

    void insert(std::size_t index, T element) {
        push_back(std::move(element));
        for (std::size_t at = size_ - 1; at > index; --at) std::swap(data_[at], data_[at - 1]);
    }

    void erase(std::size_t index) {
        std::move(begin() + index + 1, end(), begin() + index);
        pop_back();
    }

    bool contains(const T& element) const { return std::find(begin(), end(), element) != end(); }

    friend bool operator==(const SmallVector& a, const SmallVector& b) {
        if (a.size_ != b.size_) return false;
        for (std::size_t at = 0; at < a.size_; ++at) {
            if (!(a[at] == b[at])) return false;
        }
        return true;
    }

private:
    T* inline_data() { return reinterpret_cast<T*>(buffer_); }

    void release() {
        std::destroy(begin(), end());
        if (capacity_ > Inline) std::allocator<T>().deallocate(data_, capacity_);
        data_ = inline_data();
        size_ = 0;
        capacity_ = Inline;
    }

    void take(SmallVector& other) {
        if (other.capacity_ > Inline) {
            data_ = std::exchange(other.data_, other.inline_data());
            size_ = std::exchange(other.size_, 0);
            capacity_ = std::exchange(other.capacity_, Inline);
            return;
        }
        for (T& element : other) std::construct_at(data_ + size_++, std::move(element));
    }

    [[gnu::noinline]] void grow() {
        const std::size_t size = size_;
        T* larger = std::allocator<T>().allocate(2 * size);
        std::uninitialized_move(begin(), end(), larger);
        release();
        data_ = larger;
        size_ = size;
        capacity_ = 2 * size;
    }

    alignas(T) std::byte buffer_[Inline * sizeof(T)];
    T* data_ = reinterpret_cast<T*>(buffer_);
    std::size_t size_ = 0;
    std::size_t capacity_ = Inline;
};

/// A read-only view of a braced list or of a contiguous container. Use it as a parameter, never as a variable.
template <class T>
class List {
public:
    List() = default;
    List(const T* data, std::size_t size) : data_(data), size_(size) {}
    List(const std::initializer_list<T>& elements) : List(std::data(elements), elements.size()) {}

    template <class Container>
        requires std::is_convertible_v<decltype(std::declval<const Container&>().data()), const T*>
    List(const Container& elements) : List(elements.data(), elements.size()) {}

    std::size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    const T* begin() const { return data_; }
    const T* end() const { return data_ + size_; }
    const T& operator[](std::size_t index) const { return data_[index]; }
    List part(std::size_t start, std::size_t count) const { return List(data_ + start, count); }

private:
    const T* data_ = nullptr;
    std::size_t size_ = 0;
};

}  // namespace tenon
#pragma GCC visibility pop
