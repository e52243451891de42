//! The operations of the sieve on AVX2 and on AVX-512.

pub(super) mod avx2 {
    use std::arch::x86_64::{
        __m256i as Vector, _mm256_and_si256 as and, _mm256_castsi256_ps, _mm256_cmpeq_epi8,
        _mm256_cmpeq_epi32 as equal, _mm256_movemask_epi8, _mm256_movemask_ps,
        _mm256_mullo_epi32 as multiply, _mm256_or_si256 as or, _mm256_set1_epi32 as splat,
        _mm256_shuffle_epi8 as shuffle, _mm256_srlv_epi32 as shift_right,
    };

    #[inline]
    #[target_feature(enable = "avx2")]
    fn top_bits(vector: Vector) -> u64 {
        (_mm256_movemask_epi8(vector) as u32).into()
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn nonzero_bytes(vector: Vector) -> u64 {
        top_bits(_mm256_cmpeq_epi8(vector, splat(0))) ^ u64::from(u32::MAX)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn top_bits_of_lanes(vector: Vector) -> u64 {
        _mm256_movemask_ps(_mm256_castsi256_ps(vector)) as u64
    }

    crate::strings::sieve::vector::sieve!("avx2,popcnt,bmi1");
}

pub(super) mod avx512 {
    #[cfg(not(miri))]
    use std::arch::x86_64::_mm512_srlv_epi32 as shift_right;
    use std::arch::x86_64::{
        __m512i as Vector, _mm512_and_si512 as and, _mm512_cmpeq_epi32_mask, _mm512_cmplt_epi32_mask,
        _mm512_maskz_set1_epi32, _mm512_movepi8_mask as top_bits, _mm512_mullo_epi32 as multiply,
        _mm512_or_si512 as or, _mm512_set1_epi32 as splat, _mm512_shuffle_epi8 as shuffle,
        _mm512_test_epi8_mask,
    };

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw")]
    fn nonzero_bytes(vector: Vector) -> u64 {
        _mm512_test_epi8_mask(vector, vector)
    }

    /// Miri, which tests this path where no processor has it, lacks the instruction.
    #[cfg(miri)]
    #[target_feature(enable = "avx512f,avx512bw,popcnt,bmi1")]
    fn shift_right(lanes: Vector, bits: Vector) -> Vector {
        let mut numbers = [[0; LANES]; 2];
        store(lanes, &mut numbers[0]);
        store(bits, &mut numbers[1]);
        load(&std::array::from_fn::<u32, LANES, _>(|lane| numbers[0][lane] >> numbers[1][lane]))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn equal(left: Vector, right: Vector) -> Vector {
        _mm512_maskz_set1_epi32(_mm512_cmpeq_epi32_mask(left, right), -1)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn top_bits_of_lanes(vector: Vector) -> u64 {
        _mm512_cmplt_epi32_mask(vector, splat(0)).into()
    }

    crate::strings::sieve::vector::sieve!("avx512f,avx512bw,popcnt,bmi1");
}
